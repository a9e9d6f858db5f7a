/* SPDX-License-Identifier: MIT */
/*
 * The catalog stores each photo's best few labels. With independent classes, more than those can
 * score high, so a search computes the others from the features. This needs a snapshot.
 */
#pragma once

#include "catalog/predictions.h"

/* Loads a model's own classifier, laid out as PART_WEIGHTS is, for the caller to free. */
typedef int base_weights_loader(struct catalog *catalog, const struct backbone *backbone,
				float **weights, struct error *err);

struct unstored_search {
	struct catalog *catalog;
	const struct backbone *backbone;
	const struct stored_head *head;
	const bool *meant; /* by class */
	float min_score;
	base_weights_loader *load_base_weights;
	sum_visitor *visit;
	void *context;
};

/*
 * Visit, with its best score for the meant classes, each content that has none of them stored and
 * may still reach the least score. If the weights cannot be loaded, this only warns.
 */
int unstored_labels_visit(const struct unstored_search *search, struct error *err);
