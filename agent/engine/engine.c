// SPDX-License-Identifier: MIT
#include "engine/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/huge_pages.h"
#include "engine/plan/backend.h"
#include "engine/plan/needed_outputs.h"
#include "engine/int8/assign_steps.h"

static const struct backend *const backends[] = {
	[ENGINE_CPU] = &cpu_backend,
	[ENGINE_REFERENCE] = &reference_backend,
};

struct engine {
	const struct backend *backend;
	struct plan plan;
	void **kernels; /* by step */
	size_t scratch_size;
	size_t in_count, out_count; /* floats a photo */
};

struct runner {
	const struct engine *engine;
	char *memory; /* the plan's, and then the scratch */
	size_t size;
};

/* With a @calibration, the engine runs in int8. */
static int create(struct engine **result, const struct backend *backend, const struct graph *graph,
		  struct block_range range, const struct int8_calibration *calibration, bool floats,
		  struct error *err)
{
	struct engine *engine = calloc(1, sizeof(*engine));
	int ret;

	*result = NULL;
	if (!engine)
		return error_memory(err);
	engine->backend = backend;
	ret = plan_make(&engine->plan, graph, range, backend->fuses, err);
	if (!ret && calibration)
		ret = int8_assign_steps(&engine->plan, calibration, floats, err);
	if (ret)
		goto fail;
	ret = plan_mark_needed_outputs(&engine->plan, graph, range, err);
	if (ret)
		goto fail;
	engine->kernels = calloc(engine->plan.step_count, sizeof(*engine->kernels));
	ret = engine->kernels ? 0 : error_memory(err);
	for (int i = 0; !ret && i < engine->plan.step_count; i++) {
		size_t scratch_size = 0;

		ret = backend->prepare(&engine->kernels[i], &scratch_size, &engine->plan.steps[i],
				       err);
		engine->scratch_size = MAX(engine->scratch_size, scratch_size);
	}
	if (ret)
		goto fail;
	engine->in_count = shape_size(graph_input_shape(graph, range));
	engine->out_count = shape_size(graph_output_shape(graph, range));
	*result = engine;
	return 0;
fail:
	engine_destroy(engine);
	return ret;
}

int engine_create(struct engine **engine, enum engine_kind kind, const struct graph *graph,
		  struct block_range range, struct error *err)
{
	return create(engine, backends[kind], graph, range, NULL, false, err);
}

int engine_create_int8(struct engine **engine, const struct int8_calibration *calibration,
		       struct block_range range, bool floats, struct error *err)
{
	return create(engine, &int8_backend, calibration->graph, range, calibration, floats, err);
}

const struct plan *engine_plan(const struct engine *engine)
{
	return &engine->plan;
}

void engine_destroy(struct engine *engine)
{
	if (!engine)
		return;
	for (int i = 0; engine->kernels && i < engine->plan.step_count; i++)
		if (engine->kernels[i])
			engine->backend->release(engine->kernels[i]);
	free(engine->kernels);
	plan_release(&engine->plan);
	free(engine);
}

const char *engine_describe(enum engine_kind kind)
{
	return backends[kind]->describe();
}

int runner_create(struct runner **result, const struct engine *engine, struct error *err)
{
	struct runner *runner = calloc(1, sizeof(*runner));

	*result = NULL;
	if (!runner)
		return error_memory(err);
	runner->engine = engine;
	runner->size = engine->plan.memory_size + engine->scratch_size;
	runner->memory = pages_map(runner->size);
	if (!runner->memory) {
		free(runner);
		return error_memory(err);
	}
	*result = runner;
	return 0;
}

void runner_destroy(struct runner *runner)
{
	if (!runner)
		return;
	pages_unmap(runner->memory, runner->size);
	free(runner);
}

static int run_step(struct runner *runner, int index, bool whole, struct error *err)
{
	const struct engine *engine = runner->engine;
	const struct step *step = &engine->plan.steps[index];
	struct operands operands = {
		.out = (float *)(runner->memory + step->out),
		.scratch = runner->memory + engine->plan.memory_size,
		.first_only = step->first_only && !whole,
	};

	if (step->pool && !whole)
		operands.pooled = (float *)(runner->memory + step->pool->out);
	for (int i = 0; i < NODE_INPUTS; i++)
		operands.in[i] = (const float *)(runner->memory + step->in[i]);
	return engine->backend->run(engine->kernels[index], step, &operands, err);
}

void runner_load(struct runner *runner, const float *in)
{
	memcpy(runner->memory + runner->engine->plan.in, in,
	       runner->engine->in_count * sizeof(*in));
}

void runner_copy(struct runner *runner, const struct runner *other)
{
	memcpy(runner->memory, other->memory, runner->engine->plan.memory_size);
}

int runner_step(struct runner *runner, int index, const float **out, struct error *err)
{
	*out = (const float *)(runner->memory + runner->engine->plan.steps[index].out);
	return run_step(runner, index, true, err);
}

int runner_run(struct runner *runner, float *out, const float *in, size_t count, struct error *err)
{
	const struct engine *engine = runner->engine;

	for (; count--; in += engine->in_count, out += engine->out_count) {
		runner_load(runner, in);
		for (int i = 0; i < engine->plan.step_count; i++) {
			int ret = run_step(runner, i, false, err);

			if (ret < 0)
				return ret;
			i += ret;
		}
		memcpy(out, runner->memory + engine->plan.out, engine->out_count * sizeof(*out));
	}
	return 0;
}
