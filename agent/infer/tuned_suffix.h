/* SPDX-License-Identifier: MIT */
/*
 * A tuned suffix is a deep head's own copy of the blocks from its split on. It is stored and sent
 * in one form: the split, and then how far each tensor has moved from the model's.
 * Documentation/catalog.md has it.
 */
#pragma once

#include "base/photo.h"
#include "infer/encoder.h"
#include "infer/split.h"

/* Starts zeroed. Any threads may share one. */
struct tuned_suffix {
	struct split split;
	struct cache_keys keys;
	float *weights; /* as graph_load_parameters() has them; freed by suffix_start() */
	struct graph graph;
	struct encoder encoder; /* once it is started */
};

/*
 * Packing: this first, and then each of graph_next_parameter()'s tensors, whose @weights are
 * spoilt.
 */
int suffix_pack_split(struct bytes *out, const struct split *split, struct error *err);
int suffix_pack_tensor(struct bytes *out, const struct tensor *tensor, float *weights,
		       struct error *err);

/* These trust nothing, and fail with ERROR_MALFORMED. On failure too, release. */
int suffix_read_keys(struct cache_keys *keys, struct slice packed, struct error *err);
int suffix_unpack_split(struct split *split, const struct model *model, struct slice *in,
			struct error *err);
int suffix_unpack(struct tuned_suffix *suffix, const struct model *model, struct slice packed,
		  struct error *err);

void suffix_release(struct tuned_suffix *suffix);

/* Make it ready to run. It must not be moved afterwards. */
int suffix_start(struct tuned_suffix *suffix, struct error *err);

/* From a record of activations to features. @runner is for its encoder. */
int suffix_run(const struct tuned_suffix *suffix, struct encoder_runner *runner, half *features,
	       const half *record, struct error *err);
