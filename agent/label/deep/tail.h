/* SPDX-License-Identifier: MIT */
/*
 * A tail is a deep head's own copy of the blocks from its split on. It is stored and sent in one form:
 * the split, and then how far each tensor has moved from the model's. Documentation/catalog.md has it.
 */
#pragma once

#include "catalog/caches.h"
#include "engine/engine.h"
#include "label/deep/split.h"

/* Starts zeroed. Any threads may share one. */
struct tail {
	struct split split;
	struct cache_keys keys;
	float *weights; /* as graph_load_parameters() has them; freed by tail_start() */
	struct graph graph;
	struct engine *engine;
};

/* Packing: this first, and then each of graph_next_parameter()'s tensors, whose @weights are spoilt. */
int tail_pack_split(struct bytes *out, const struct split *split, struct error *err);
int tail_pack_tensor(struct bytes *out, const struct tensor *tensor, float *weights,
		     struct error *err);

/* These trust nothing, and fail with ERROR_MALFORMED. On failure too, release. */
int tail_read_keys(struct cache_keys *keys, struct slice packed, struct error *err);
int tail_unpack_split(struct split *split, const struct model *model, struct slice *in,
		      struct error *err);
int tail_unpack(struct tail *tail, const struct model *model, struct slice packed,
		struct error *err);

/* The same for the version @id of a head in @catalog. */
int tail_load(struct tail *tail, const struct model *model, struct catalog *catalog, int64_t id,
	      struct error *err);
void tail_release(struct tail *tail);

/* Make it ready to run. */
int tail_start(struct tail *tail, struct error *err);

/* From a record of activations to features. @runner is for the tail's engine. */
int tail_run(const struct tail *tail, struct runner *runner, half *features, const half *record,
	     struct error *err);
