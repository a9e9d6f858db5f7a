/* SPDX-License-Identifier: MIT */
/*
 * Scoring every photo of a backbone against one text or tag. This needs a snapshot of the catalog.
 */
#pragma once

#include "catalog/predictions.h"
#include "head/words.h"

/* Visit each content with its score by the one class of @text. Counts the rest in *@damaged. */
int text_scores_visit(struct catalog *catalog, const struct backbone *backbone,
		      const struct head *text, uint64_t *damaged, sum_visitor *visit, void *context,
		      struct error *err);
