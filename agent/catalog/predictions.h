/* SPDX-License-Identifier: MIT */
/*
 * The best labels that a head gave each content. They are packed many contents to a page, and each
 * page's highest scores are kept apart, so that a search reads only the pages that may matter.
 */
#pragma once

#include "catalog/heads.h"

/* Returns 1, or 0 if the head has not seen the content. */
int prediction_load(struct catalog *catalog, const struct stored_head *head, int64_t content,
		    struct prediction *prediction, struct error *err);

/* These three are quickest with @contents in order, and need a write transaction. */
int predictions_store(struct catalog *catalog, const struct stored_head *head,
		      const int64_t *contents, const struct prediction *predictions, size_t count,
		      struct error *err);

/* The same, and erase those of the head's other versions: a content has only one version's. */
int predictions_replace(struct catalog *catalog, const struct stored_head *head,
			const int64_t *contents, const struct prediction *predictions, size_t count,
			struct error *err);

int predictions_erase(struct catalog *catalog, int64_t head_id, const int64_t *contents,
		      size_t count, struct error *err);

/* Take out of @contents those that the head has seen. */
int predictions_keep_missing(struct catalog *catalog, const struct stored_head *head,
			     int64_t *contents, size_t *count, struct error *err);

/* How many of the contents that @backbone has seen the head has not. */
int predictions_count_missing(struct catalog *catalog, int64_t backbone,
			      const struct stored_head *head, int64_t *missing, struct error *err);

/* A result other than zero ends the visits, and is returned. */
typedef int prediction_visitor(void *context, int64_t content, const struct prediction *prediction);

int predictions_visit(struct catalog *catalog, const struct stored_head *head,
		      prediction_visitor *visit, void *context, struct error *err);

/*
 * For searches, which add up each content's scores for the @meant classes. Independent scores are
 * not shares of one whole, so their highest stands for the sum. Sums of 0 are left out.
 */
typedef int sum_visitor(void *context, int64_t content, float sum);

/* Visit the first content of each page, with a bound on the sums in that page. */
int predictions_bound(struct catalog *catalog, const struct stored_head *head, const bool *meant,
		      sum_visitor *visit, void *context, struct error *err);

/* Visit the contents of the page that starts at @first. */
int predictions_sum(struct catalog *catalog, const struct stored_head *head, const bool *meant,
		    int64_t first, sum_visitor *visit, void *context, struct error *err);
