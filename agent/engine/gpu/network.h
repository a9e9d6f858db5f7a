/* SPDX-License-Identifier: MIT */
/*
 * A backbone and its classifier on a device: the weights, one set of activations, and a recording
 * of the whole pass for each of a few batch sizes. For one thread at a time.
 */
#pragma once

#include "base/bytes.h"
#include "engine/gpu/gpu.h"
#include "engine/plan/plan.h"

#define NETWORK_PROGRAMS 3
#define METHOD_LIMIT 4

struct layer {
	half *weight, *bias; /* on the device */
};

/* One way for the libraries to do a step. Our kernels do whatever its tasks leave. */
struct method {
	const char *name;
	struct gpu_task tasks[2];
	int task_count;
};

/* What the libraries do for one step. Steps of the same shape share the first one's routines. */
struct choice {
	struct method method;
	struct gpu_routine *routines[2]; /* by task */
	uint8_t candidate; /* encodes the method and the routine's rank; 0 for none */
	bool borrowed; /* an earlier step owns the routines */
	double seconds;
	char outcomes[900]; /* how each candidate fared, for people */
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
	size_t input_size, feature_count, class_count; /* @input_size is in bytes a photo */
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

/*
 * Replace the programs with ones for batches of up to @batch. @earlier is empty, or was written by
 * network_save_choices().
 */
int network_resize(struct network *network, int batch, struct slice earlier, struct error *err);

/* A byte for the batch size, and then one for the choice of each layer of each program. */
void network_save_choices(const struct network *network, struct bytes *out);

/* Where a value of the plan lies, for the whole of a batch. */
static inline half *network_value(const struct network *network, const struct program *program,
				  size_t offset)
{
	return (half *)network->activations + offset / sizeof(float) * program->batch;
}

/* The rest is for this folder's own files. */

/* The steps, and then any classifier. */
static inline int layer_count(const struct network *network)
{
	return network->plan.step_count + !!network->class_count;
}

/* Make one routine of the steps from @first up to @end. After a failure too, discard it. */
int network_record(const struct network *network, const struct program *program,
		   struct gpu_routine **recording, int first, int end, struct error *err);

/* weights.c: fill in the layer of step @index, which may be one past the last. */
int layer_load(struct network *network, int index, struct error *err);

/* library_methods.c: the ways to do step @index. Returns how many; 0 if our kernel does it. */
int step_methods(struct method methods[METHOD_LIMIT], const struct network *network, int index,
		 int batch);
/* Of the scores of one head of one photo, when attention is not fused. */
struct shape attention_scores(const struct node *node);

/* queue_steps.c */
size_t step_scratch_size(const struct step *step);
const half *step_input(const struct network *network, const struct program *program,
		       const struct step *step);
int step_queue(const struct network *network, const struct program *program, int index,
	       struct error *err);

/* routine_check.c: -EDOM if the routine now chosen is wrong, or hides an overflow. */
int routine_check(const struct network *network, const struct program *program, int index,
		  struct error *err);
int routine_time(const struct network *network, const struct program *program, int index,
		 double *seconds, struct error *err);

/* autotune.c */
bool step_same_work(const struct step *a, const struct step *b);
/* Choose the routines of step @index. If candidate @earlier passes its check, no other is tried. */
int step_choose(const struct network *network, const struct program *program, int index,
		uint8_t earlier, struct error *err);

static inline enum cuda_activation activation_of(const struct node *node)
{
	if (node && node->op == OP_RELU)
		return CUDA_RELU;
	return node && node->op == OP_GELU ? CUDA_GELU : CUDA_IDENTITY;
}

static inline bool step_is_filter(const struct step *step)
{
	return step->node->op == OP_CONVOLUTION || step->node->op == OP_LINEAR;
}
