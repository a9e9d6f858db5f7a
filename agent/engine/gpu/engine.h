/* SPDX-License-Identifier: MIT */
/*
 * Batches of photos, from their bytes to features and labels, on a GPU. Any threads may run
 * batches at once. Each batch is copied and decoded on a queue of its own, while the network's
 * queue computes the batches before it.
 */
#pragma once

#include "base/bytes.h"
#include "engine/gpu/gpu.h"
#include "image/jpeg.h"
#include "model/graph/graph.h"

enum gpu_result {
	GPU_DONE,
	GPU_UNDECODED, /* decode it on the host, and run it again */
	GPU_OVERFLOWED, /* fp16 does not hold its activations: compute it on the host */
};

struct gpu_photo {
	/* If @jpeg.data is set, the device decodes it. Otherwise @jpeg.picture has the pixels. */
	struct jpeg_outline jpeg;
	half *features;
	struct label *labels; /* room for gpu_engine_kept() */
	enum gpu_result result;
};

struct gpu_engine;

/*
 * Both @gpu and @graph must outlive it. The batch size fits the device's free memory. @choices are
 * the routines that an earlier engine saved. Each is checked and reused, or else chosen anew.
 */
int gpu_engine_create(struct gpu_engine **engine, const struct gpu *gpu, const struct graph *graph,
		      const struct preprocess *preprocess, struct slice choices, struct error *err);
void gpu_engine_destroy(struct gpu_engine *engine);
void gpu_engine_save_choices(const struct gpu_engine *engine, struct bytes *out);

size_t gpu_engine_batch(const struct gpu_engine *engine);
size_t gpu_engine_kept(const struct gpu_engine *engine);

/* Run at most one batch. Even after a failure, the device no longer reads the photos' bytes. */
int gpu_engine_run(struct gpu_engine *engine, struct gpu_photo *const *photos, size_t count,
		   struct error *err);
