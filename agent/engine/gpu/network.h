/* SPDX-License-Identifier: MIT */
/*
 * A backbone and its classifier on a device: the weights, one set of activations, and a recording
 * of the whole pass for each of a few batch sizes. For one thread at a time.
 */
#pragma once

#include "engine/gpu/gpu.h"
#include "engine/plan.h"

#define NETWORK_PROGRAMS 3

struct layer {
	half *weight, *bias; /* on the device */
};

/* What the libraries do for one step. Layers with the same task share the first one's routines. */
struct choice {
	struct gpu_task task; /* of a filter; it says whether the routine is fused */
	struct gpu_routine *routines[2];
	bool borrowed;
};

/* The network at one batch size. */
struct program {
	int batch;
	struct choice *choices; /* by step, and then the classifier's */
	struct gpu_routine *recording;
};

struct network {
	const struct gpu *gpu;
	const struct graph *graph;
	struct plan plan;
	struct gpu_queue *queue;
	size_t input_size, feature_count, class_count; /* the first in bytes a photo */
	int kept; /* labels a photo */
	struct layer *layers; /* by step, and then the classifier */

	/* These exist while there is a batch size. */
	struct program programs[NETWORK_PROGRAMS]; /* the largest first */
	int program_count;
	void *input, *activations, *scratch, *labels, *workspace, *flag;
	size_t workspace_size;
};

/* Upload the weights. On failure too, release it. */
int network_load(struct network *network, const struct gpu *gpu, const struct graph *graph,
		 struct error *err);
void network_release(struct network *network);

/* The device memory that each photo of a batch takes. */
size_t network_photo_size(const struct network *network);

/* Make the programs for batches of up to @batch, in place of any. */
int network_resize(struct network *network, int batch, struct error *err);

/* Where a value of the plan lies, for the whole of a batch. */
static inline half *network_value(const struct network *network, const struct program *program,
				  size_t offset)
{
	return (half *)network->activations + offset / sizeof(float) * program->batch;
}

/* For the network's own files and the guard. */

/* weights.c: fill in the layer of step @index, which may be one past the last. */
int layer_load(struct network *network, int index, struct error *err);

/* steps.c: what the libraries are asked for a step, at most two tasks. Returns how many. */
int step_tasks(struct gpu_task tasks[2], const struct step *step, int batch);
struct gpu_task classifier_task(const struct network *network, int batch);
size_t step_scratch_size(const struct step *step);
const half *step_input(const struct network *network, const struct program *program,
		       const struct step *step);
int step_queue(const struct network *network, const struct program *program, int index,
	       struct error *err);

/* tuning.c: fill in the choice of step @index. */
int step_choose(const struct network *network, const struct program *program, int index,
		struct error *err);

static inline bool step_is_filter(const struct step *step)
{
	return step->node->op == OP_CONVOLUTION || step->node->op == OP_LINEAR;
}
