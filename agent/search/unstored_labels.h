/* SPDX-License-Identifier: MIT */
/*
 * The catalog stores each photo's best few labels. With independent classes, more than those can
 * score high, so a search computes the others from the features. This needs a snapshot.
 */
#pragma once

#include "search/search.h"

/*
 * Visit, with its best score for the @meant classes, each content that has none of them stored and
 * may still reach the least score. If the weights cannot be loaded, this only warns.
 */
int unstored_labels_visit(const struct search *search, const struct backbone *backbone,
			  const struct stored_head *head, const bool *meant, sum_visitor *visit,
			  void *context, struct error *err);
