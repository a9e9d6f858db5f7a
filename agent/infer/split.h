/* SPDX-License-Identifier: MIT */
/* Where a model's frozen prefix ends, and the form that its activations take there. */
#pragma once

#include "infer/activation_coding.h"
#include "model/model.h"

/* Starts zeroed. Any threads may share one. */
struct split {
	const struct model *model;
	int block; /* the first that is trained */
	struct coding coding;
	struct copy_design
		copies; /* if it has a side, the prefix reads those, though the model does not */
};

/*
 * The block called @name. Fails with the choices unless it is before the head, with weights after
 * it.
 */
int split_find_block(const struct model *model, const char *name, struct error *err);

/* A bottleneck still has to be fitted. */
struct split split_make(const struct model *model, int block, enum coding_kind kind);
void split_release(struct split *split);

static inline struct block_range split_suffix(const struct split *split)
{
	return (struct block_range){ .first = split->block,
				     .end = graph_backbone(&split->model->graph).end };
}

static inline const char *split_name(const struct split *split)
{
	return split->model->graph.blocks[split->block].name;
}

/* What its frozen prefix reads; the side is 0 for originals. */
static inline const struct copy_design *split_design(const struct split *split)
{
	return split->copies.side ? &split->copies : &split->model->config.preprocess.copies;
}

/* Of the cache of its activations. */
int split_key(struct digest *key, const struct split *split, struct error *err);

/* Round a bottleneck that was just fitted, so that it packs well. */
void split_round(struct split *split);

int split_pack(struct bytes *out, const struct split *split, struct error *err);

/* It trusts nothing, and fails with ERROR_MALFORMED. On failure too, release. */
int split_unpack(struct split *split, const struct model *model, struct slice *in,
		 struct error *err);
