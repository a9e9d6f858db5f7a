/* SPDX-License-Identifier: MIT */
/* Measuring a head against labels, which it is not taught. */
#pragma once

#include "ops/locate_photos.h"
#include "ops/metrics.h"

struct evaluation;

/* Load the serving version of @head, so that a missing one fails before any photo is computed. */
int evaluation_open(struct evaluation **evaluation, struct catalog_context *ctx, const char *head,
		    struct error *err);

/* @evaluation may be NULL. */
void evaluation_close(struct evaluation *evaluation);

/* Whether an evaluation of @head asks about this label. */
bool evaluation_covers(const char *head, const struct label_item *label_item);

/* Once, after @label_list are gathered. On failure too, release @metrics. */
int evaluation_run(struct evaluation *evaluation, struct label_list *label_list,
		   struct metrics *metrics, struct error *err);
