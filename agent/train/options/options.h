/* SPDX-License-Identifier: MIT */
/* What a training is asked to do. */
#pragma once

#include "base/copy_design.h"
#include "base/thread_pool.h"
#include "train/compression/compress.h"
#include "train/options/recipe.h"

/* The ways to divide it between the solver and the shards. Queued jobs hold these numbers. */
enum method {
	METHOD_FEATURES,
	METHOD_STATISTICS,
	METHOD_GRADIENTS,
	METHOD_CENTRAL,
	METHOD_PIPELINE, /* only with a split */
	METHOD_COUNT
};

#define HEAD_METHOD_CHOICES "features|statistics|gradients|central"
#define METHOD_CHOICES HEAD_METHOD_CHOICES "|pipeline"

static inline const char *method_name(enum method method)
{
	static const char *const names[METHOD_COUNT] = { "features", "statistics", "gradients",
							 "central", "pipeline" };

	return names[method];
}

#define DEFAULT_TRAINING_MEMORY (1024 * MIB)

struct train_options {
	const char *head;
	enum method method;
	enum compression compression; /* for gradients */
	int slices; /* for features from stores; with one, they send nothing until they have all */
	struct inference_queue *inference_queue; /* for central, in a cluster */
	const char *reason; /* for the history, or NULL */
	uint64_t seed;
	size_t memory; /* for features; any more are streamed from disk */
	bool publish;
	bool force; /* publish even if the gate objects, or a taught class is absent */
	bool patient; /* fail with -EAGAIN while over a tenth of the examples lack features */
	struct thread_pool pool;
	const struct catalog_context *ctx; /* the solver's; a split needs its labeller */

	/* These count only if the recipe has a split. */
	struct recipe recipe;
	struct copy_design copies; /* as in struct split */
	struct layout layout; /* for a training session; see plan_training() */
	const char *job; /* or NULL; its checkpoint holds even if the examples change */
};
