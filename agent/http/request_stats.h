/* SPDX-License-Identifier: MIT */
/* How many requests each route has had, and how long they took. Any threads may share it. */
#pragma once

#include <stdio.h>

struct route;
struct traffic;

/* For the caller to free(). */
struct traffic *traffic_create(void);

/* @route may be NULL. */
void traffic_count(struct traffic *traffic, const struct route *route, unsigned int status,
		   double seconds);

void traffic_write(FILE *out, const struct traffic *traffic);
