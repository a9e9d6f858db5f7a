// SPDX-License-Identifier: MIT
#include "train/deep/lot.h"

#include "train/transit.h"

#define WEIGHT_LIMIT 1e9f

void lot_pack(struct bytes *out, const struct examples *examples, const size_t *indices,
	      size_t count, size_t batch)
{
	for (size_t i = 0; i < count; i++) {
		struct example example = examples->items[indices[i]];
		float weight = example.weight / (float)batch;

		example.told_count = 0;
		example_pack(out, examples, &example);
		bytes_add(out, &weight, sizeof(weight));
	}
}

int lot_unpack(struct examples *lot, const struct syllabus *syllabus, struct slice in,
	       struct error *err)
{
	examples_init(lot, 0);
	lot->head.class_count = syllabus->class_count;
	lot->head.independent = syllabus->independent;
	while (in.size) {
		int ret = example_unpack(lot, &in, err);
		float weight;

		if (ret)
			return ret;
		if (lot->count > BATCH_LIMIT || !slice_take(&in, &weight, sizeof(weight)) ||
		    !(weight >= 0 && weight < WEIGHT_LIMIT))
			return error_malformed(err, "a batch is too large, or badly weighted");
		lot->items[lot->count - 1].weight = weight;
	}
	return 0;
}

void lot_release(struct examples *lot)
{
	lot->head.class_count = 0; /* they have no names */
	examples_release(lot);
}
