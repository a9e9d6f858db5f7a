// SPDX-License-Identifier: MIT
#include "train/finetune/minibatch.h"

#include "train/data/example_codec.h"

#define WEIGHT_LIMIT 1e9f

void minibatch_pack(struct bytes *out, const struct examples *examples, const size_t *indices,
		    size_t count, size_t batch)
{
	for (size_t i = 0; i < count; i++) {
		struct example example = examples->items[indices[i]];
		float weight = example.weight / (float)batch;

		example.serving_label_count = 0;
		example_pack(out, examples, &example);
		bytes_add(out, &weight, sizeof(weight));
	}
}

int minibatch_unpack(struct examples *minibatch, const struct hyperparameters *hyperparameters,
		     struct slice in, struct error *err)
{
	examples_init(minibatch, 0);
	minibatch->head.class_count = hyperparameters->class_count;
	minibatch->head.independent = hyperparameters->independent;
	while (in.size) {
		int ret = example_unpack(minibatch, &in, err);
		float weight;

		if (ret)
			return ret;
		if (minibatch->count > BATCH_LIMIT || !slice_take(&in, &weight, sizeof(weight)) ||
		    !(weight >= 0 && weight < WEIGHT_LIMIT))
			return error_malformed(err, "a batch is too large, or badly weighted");
		minibatch->items[minibatch->count - 1].weight = weight;
	}
	return 0;
}

void minibatch_release(struct examples *minibatch)
{
	minibatch->head.class_count = 0; /* they have no names */
	examples_release(minibatch);
}
