/* SPDX-License-Identifier: MIT */
/* Where a deep training cuts the model, and which host trains which blocks. */
#pragma once

#include "train/finetune/recipe.h"

struct layout {
	int block; /* the split */
	int micro_batch;

	/* The first stage is the tuner's, and only a pipeline has more. */
	int stage_count;
	struct {
		size_t shard;
		int end; /* of its blocks */
	} stages[STAGE_LIMIT];
};

/* How many micro-batches may have gone forward through a stage, and not yet backward. */
static inline int layout_slots(const struct layout *layout, const struct recipe *recipe, int stage)
{
	int all = (int)DIV_ROUND_UP(recipe->batch, layout->micro_batch);

	if (recipe->schedule == SCHEDULE_GPIPE && layout->stage_count > 1)
		return all;
	return MIN(layout->stage_count - stage, all);
}
