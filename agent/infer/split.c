// SPDX-License-Identifier: MIT
#include "infer/split.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "head/delta.h"

/* With none larger, no product of a bottleneck overflows. */
#define VALUE_LIMIT 1e12f
#define VALUE_PRECISION 1e-3

struct packed_split {
	uint32_t block, kind, ranks[BAND_LIMIT];
	struct copy_design copies;
	uint16_t zero;
};

static bool has_weights_from(const struct graph *graph, int block)
{
	int end = graph_backbone(graph).end;

	return block >= 0 && block < end &&
		graph_parameter_count(graph, (struct block_range){ .first = block, .end = end });
}

int split_find_block(const struct model *model, const char *name, struct error *err)
{
	const struct graph *graph = &model->graph;
	int block = graph_find_block(graph, name), last = graph_backbone(graph).end - 1;

	if (has_weights_from(graph, block))
		return block;
	while (last > 0 && !has_weights_from(graph, last))
		last--;
	return error_set(err, -EINVAL,
			 "%s has no block '%.40s' with weights to train: --split takes head, auto, "
			 "or one from %s to %s (see 'ndpipe model inspect')",
			 model->name, name, graph->blocks[0].name, graph->blocks[last].name);
}

struct split split_make(const struct model *model, int block, enum coding_kind kind)
{
	struct block_range first = { .first = block, .end = block + 1 };

	return (struct split){ .model = model,
			       .block = block,
			       .coding = { .kind = kind,
					   .shape = graph_input_shape(&model->graph, first) } };
}

void split_release(struct split *split)
{
	free(split->coding.values);
	*split = (struct split){ 0 };
}

static struct packed_split describe(const struct split *split)
{
	struct packed_split packed = { .block = split->block,
				       .kind = split->coding.kind,
				       .copies = split->copies };

	memcpy(packed.ranks, split->coding.ranks, sizeof(packed.ranks));
	return packed;
}

/* Catalogs file their caches under it, and tuned suffixes name their model by it. */
int split_key(struct digest *key, const struct split *split, struct error *err)
{
	struct digest parts[3] = { split->model->key };
	struct packed_split packed = describe(split);

	if (digest_memory(&parts[1], &packed, sizeof(packed)) ||
	    digest_memory(&parts[2], split->coding.values,
			  coding_value_count(&split->coding) * sizeof(float)) ||
	    digest_memory(key, parts, sizeof(parts)))
		return error_memory(err);
	return 0;
}

/* A band's mean and its two matrices differ in scale, and are packed apart. */
static size_t part_size(const struct coding *coding, int part)
{
	return (size_t)coding->shape.channels * (part % 3 ? coding->ranks[part / 3] : 1);
}

static int part_count(const struct coding *coding)
{
	return coding->kind == CODING_BOTTLENECK ? 3 * coding_band_count(coding->shape) : 0;
}

void split_round(struct split *split)
{
	const struct coding *coding = &split->coding;
	float *values = coding->values;

	for (int part = 0; part < part_count(coding); values += part_size(coding, part++))
		delta_round(values, part_size(coding, part), VALUE_PRECISION);
}

int split_pack(struct bytes *out, const struct split *split, struct error *err)
{
	const struct coding *coding = &split->coding;
	struct packed_split packed = describe(split);
	const float *values = coding->values;
	int ret = 0;

	bytes_add(out, &packed, sizeof(packed));
	for (int part = 0; !ret && part < part_count(coding); values += part_size(coding, part++))
		ret = delta_pack(out, values, NULL, part_size(coding, part), err);
	if (ret)
		return ret;
	return out->failed ? error_memory(err) : 0;
}

static bool take_ranks(struct coding *coding, const uint32_t ranks[BAND_LIMIT])
{
	size_t total = 0;

	for (int band = 0; band < BAND_LIMIT; band++) {
		if (ranks[band] >
		    (3 * band < part_count(coding) ? (uint32_t)coding->shape.channels : 0))
			return false;
		coding->ranks[band] = ranks[band];
		total += ranks[band];
	}
	return total || coding->kind != CODING_BOTTLENECK;
}

int split_unpack(struct split *split, const struct model *model, struct slice *in,
		 struct error *err)
{
	struct coding *coding = &split->coding;
	struct packed_split packed;
	size_t at = 0;
	int ret = 0;

	*split = (struct split){ 0 };
	if (!slice_take(in, &packed, sizeof(packed)) || packed.kind >= CODING_COUNT ||
	    !has_weights_from(&model->graph, (int)packed.block))
		return error_malformed(err, "the split is not one of this model's");
	*split = split_make(model, (int)packed.block, packed.kind);
	if (packed.copies.side &&
	    (!copy_design_is_sound(&packed.copies) || model->config.preprocess.copies.side))
		return error_malformed(err, "the split's compact copies have no sound design");
	if (packed.copies.side)
		split->copies = packed.copies;
	if (!take_ranks(coding, packed.ranks))
		return error_malformed(err, "the bottleneck has no sound width");
	coding->values = malloc((coding_value_count(coding) + 1) * sizeof(float));
	if (!coding->values)
		return error_memory(err);
	for (int part = 0; !ret && part < part_count(coding); at += part_size(coding, part++))
		ret = delta_unpack(in, coding->values + at, NULL, part_size(coding, part), err);
	for (size_t i = 0; !ret && i < at; i++)
		if (fabsf(coding->values[i]) > VALUE_LIMIT)
			return error_malformed(err, "the bottleneck's weights are absurdly large");
	return ret;
}
