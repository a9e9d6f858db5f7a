/* SPDX-License-Identifier: MIT */
/*
 * An engine runs a range of a graph's blocks. It holds the prepared weights, which any threads may
 * share. Each thread has a runner of its own, which holds the activations and computes on that
 * thread alone, because one photo for each core scales better than splitting each layer.
 */
#pragma once

#include "model/graph/graph.h"

enum engine_kind {
	ENGINE_CPU,
	ENGINE_REFERENCE, /* slow and plain: one node at a time, nothing fused */
};

struct engine;
struct int8_calibration;
struct plan;
struct runner;

/* @graph must outlive the engine, and the engine its runners. */
int engine_create(struct engine **engine, enum engine_kind kind, const struct graph *graph,
		  struct block_range range, struct error *err);
void engine_destroy(struct engine *engine);

/*
 * An int8 engine on the CPU. @calibration must outlive it. With @floats, every step's output is
 * kept as floats, which is slower.
 */
int engine_create_int8(struct engine **engine, const struct int8_calibration *calibration,
		       struct block_range range, bool floats, struct error *err);

const struct plan *engine_plan(const struct engine *engine);

/* The library and instruction set in use, for people to read. */
const char *engine_describe(enum engine_kind kind);

int runner_create(struct runner **runner, const struct engine *engine, struct error *err);
void runner_destroy(struct runner *runner);

/* Run @count inputs, which lie one after another, as do the outputs. */
int runner_run(struct runner *runner, float *out, const float *in, size_t count, struct error *err);

/* The same for one input, a step of the plan at a time. *@out lasts until the next step. */
void runner_load(struct runner *runner, const float *in);
int runner_step(struct runner *runner, int index, const float **out, struct error *err);

/* Copy every activation from @other, whose engine must have the same range and fused layers. */
void runner_copy(struct runner *runner, const struct runner *other);
