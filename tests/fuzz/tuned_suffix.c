// SPDX-License-Identifier: MIT
/*
 * As a checkpoint, with its checksum put right; and as changes to a sound tuned suffix, each a
 * place and a byte. A tuned suffix that is accepted must also run, and export.
 */
#include "tests/fuzz/fuzz.h"

#include <xxhash.h>

#include "infer/tuned_suffix.h"
#include "tests/fuzz/model.h"
#include "train/finetune/checkpoint.h"
#include "ops/head_export.h"

static struct model model;
static struct bytes sound[CODING_COUNT];
static struct error err;

static void pack(struct bytes *out, enum coding_kind kind)
{
	struct split split = split_make(&model, 1, kind);
	const struct tensor *tensor;
	int cursor = 0;

	split.coding.ranks[0] = split.coding.ranks[2] = kind == CODING_BOTTLENECK ? 2 : 0;
	split.coding.values = make_values(coding_value_count(&split.coding) + 1, 1);
	require(!suffix_pack_split(out, &split, &err));
	while ((tensor = graph_next_parameter(&model.graph, split_suffix(&split), &cursor))) {
		float *weights = make_values(tensor->count, 1);

		require(!suffix_pack_tensor(out, tensor, weights, &err));
		free(weights);
	}
	split_release(&split);
}

static void use_suffix(struct tuned_suffix *suffix, const struct bytes *packed)
{
	struct head_version head_version = { .feature_count = 3,
					     .weights = (float[1]){ 0 },
					     .suffix = *packed };
	half record[64] = { 0x3c00 }, features[3];
	struct bytes file = { 0 };
	struct encoder_runner runner = { .encoder = &suffix->encoder };
	int ret;

	require(!head_version_export(&file, &head_version, "m", &model, &err));
	require(!suffix_start(suffix, &err));
	ret = suffix_run(suffix, &runner, features, record, &err);
	require(!ret || ret == -ERANGE);
	encoder_runner_release(&runner);
	bytes_release(&file);
}

static void read_suffix(const uint8_t *data, size_t size)
{
	const struct bytes *start = &sound[data[0] % CODING_COUNT];
	struct bytes changed = { 0 };
	struct tuned_suffix suffix = { 0 };

	bytes_add(&changed, start->data, start->size);
	for (size_t i = 1; i + 3 <= size; i += 3)
		changed.data[(data[i] | data[i + 1] << 8) % changed.size] ^= data[i + 2];
	if (size % 3 == 2)
		changed.size -= data[size - 1] % changed.size;
	if (!suffix_unpack(&suffix, &model, bytes_slice(&changed), &err))
		use_suffix(&suffix, &changed);
	else
		require(size > 1);
	suffix_release(&suffix);
	bytes_release(&changed);
}

static void read_checkpoint(const uint8_t *data, size_t size)
{
	uint64_t sum = XXH3_64bits(data, size - sizeof(sum));
	struct checkpoint checkpoint = { 0 };
	struct bytes file = { 0 };

	bytes_add(&file, data, size - sizeof(sum));
	bytes_add(&file, &sum, sizeof(sum));
	checkpoint.file = bytes_slice(&file);
	if (!checkpoint_parse(&checkpoint, &err))
		require(checkpoint.split.data + checkpoint.split.size + sizeof(sum) ==
			file.data + size);
	bytes_release(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!model.graph.nodes) {
		build_model(&model);
		for (int kind = 0; kind < CODING_COUNT; kind++)
			pack(&sound[kind], kind);
	}
	if (size)
		read_suffix(data, size);
	if (size > sizeof(uint64_t))
		read_checkpoint(data, size);
	return 0;
}
