/* SPDX-License-Identifier: MIT */
/*
 * An engine runs a range of a graph's blocks. It holds the prepared weights, which any threads
 * may share; each thread brings a runner, which holds the activations and uses that thread
 * alone. A photo a core scales better than dividing each layer among the cores.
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
 * On the CPU. @calibration must outlive it. With @floats it is slower, and each step gives floats.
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

/*
 * Take over every value of a runner whose engine has the same range, and fuses as this one's does.
 */
void runner_copy(struct runner *runner, const struct runner *other);
