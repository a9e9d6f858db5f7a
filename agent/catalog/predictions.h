/* SPDX-License-Identifier: MIT */
/*
 * The best labels that a head gave each content. They are packed many contents to a row, so that
 * a search, which sums scores over many classes, can read a million photos' worth in one sweep.
 */
#pragma once

#include "catalog/backbones.h"

struct prediction {
	size_t count;
	struct label labels[LABELS_KEPT]; /* best first */
};

/* Returns 1, or 0 if the head has not seen the content. */
int prediction_load(struct catalog *catalog, const struct stored_head *head, int64_t content,
		    struct prediction *prediction, struct error *err);

/* A NULL @prediction erases the content's. Needs a write transaction. */
int prediction_store(struct catalog *catalog, const struct stored_head *head, int64_t content,
		     const struct prediction *prediction, struct error *err);

/* A result other than zero ends the visits, and is returned. */
typedef int prediction_visitor(void *context, int64_t content, const struct prediction *prediction);

int predictions_visit(struct catalog *catalog, const struct stored_head *head,
		      prediction_visitor *visit, void *context, struct error *err);
