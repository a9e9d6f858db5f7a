/* SPDX-License-Identifier: MIT */
/* How many requests each route has had, and how long they took. Any threads may share it. */
#pragma once

#include <stdio.h>

struct route;
struct request_stats;

/* For the caller to free(). */
struct request_stats *request_stats_create(void);

/* @route may be NULL. */
void request_stats_count(struct request_stats *stats, const struct route *route,
			 unsigned int status, double seconds);

void request_stats_write(FILE *out, const struct request_stats *stats);
