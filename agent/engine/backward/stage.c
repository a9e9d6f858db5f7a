// SPDX-License-Identifier: MIT
#include "engine/backward/stage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/cpu/instructions.h"
#include "engine/plan.h"

#define COPY_PIECE ((size_t)1 << 18)

struct maker {
	struct stages *stages;
	const struct node *nodes;
	const struct wide_kernels *wide;
	int *by_node; /* the stage that gives its output */
	size_t weight_count;
};

static size_t node_weight_count(const struct node *node)
{
	return node->parameters[PARAMETER_WEIGHT].count + node->parameters[PARAMETER_BIAS].count;
}

static struct stage *start_stage(struct maker *maker, const struct node *node)
{
	struct stage *stage = &maker->stages->all[maker->stages->count++];

	*stage = (struct stage){
		.kind = node->op == OP_CONVOLUTION || node->op == OP_LINEAR ? &filter_kind :
									      &layer_kind,
		.wide = maker->wide,
		.node = node,
		.norm = node->op == OP_BATCH_NORM || node->op == OP_SCALE ? node : NULL,
		.in_shape = maker->nodes[node->inputs[0]].shape,
		.shape = node->shape,
		.input_count = operator_input_count(node->op),
		.first_weight = maker->weight_count,
		.weight_count = node_weight_count(node),
	};
	for (int i = 0; i < stage->input_count; i++)
		stage->inputs[i] = maker->by_node[node->inputs[i]];
	return stage;
}

static void finish_stage(struct maker *maker, struct stage *stage, int result)
{
	const struct stage *all = maker->stages->all;

	maker->by_node[result] = (int)(stage - all);
	maker->weight_count += stage->weight_count;
	stage->input_wanted = all[stage->inputs[0]].wanted;
	stage->wanted = stage->weight_count;
	for (int i = 0; i < stage->input_count; i++)
		stage->wanted |= all[stage->inputs[i]].wanted;
	stage->kind->describe(stage);
}

static int add_step(struct maker *maker, const struct step *step, struct error *err)
{
	struct stage *stage = start_stage(maker, step->node);
	/* A GELU's slope takes its input, so that has to be an activation of its own. */
	bool splits = step->activation && step->activation->op != OP_RELU;

	if (stage->kind == &layer_kind && !layer_exists(step->node->op))
		return error_set(err, -EOPNOTSUPP,
				 "it cannot be trained: split the model after it");
	if (step->folded) {
		stage->norm = step->folded;
		stage->weight_count += node_weight_count(step->folded);
	}
	if (step->accumulates)
		stage->inputs[stage->input_count++] = maker->by_node[step->residual];
	stage->rectifies = step->activation && !splits;
	finish_stage(maker, stage, step->result - splits);
	if (splits)
		finish_stage(maker, start_stage(maker, step->activation), step->result);
	return 0;
}

int stages_make(struct stages *stages, const struct graph *graph, struct block_range range,
		bool input_gradient, struct error *err)
{
	struct maker maker = { stages, graph->nodes };
	int limit = instructions_limit(err), ret;
	struct plan plan;

	*stages = (struct stages){ 0 };
	if (limit < 0)
		return limit;
	maker.wide = instructions_wide(limit);
	maker.by_node = calloc(graph->node_count, sizeof(*maker.by_node));
	stages->all = calloc(graph->node_count, sizeof(*stages->all));
	ret = plan_make(&plan, graph, range, true, err);
	if (!ret && !(maker.by_node && stages->all))
		ret = error_memory(err);
	if (!ret)
		stages->all[stages->count++] =
			(struct stage){ .shape = graph_input_shape(graph, range),
					.wanted = input_gradient };
	for (int i = 0; !ret && i < plan.step_count; i++) {
		ret = add_step(&maker, &plan.steps[i], err);
		if (ret)
			step_blame(graph, &plan.steps[i], err);
	}
	plan_release(&plan);
	free(maker.by_node);
	return ret;
}

void stages_release(struct stages *stages)
{
	free(stages->all);
	*stages = (struct stages){ 0 };
}

int stage_load_statistics(const struct stage *stage, struct error *err)
{
	float *mean = NULL, *variance = NULL;
	int ret = tensor_load(&stage->norm->parameters[PARAMETER_MEAN], &mean, err) ?:
		tensor_load(&stage->norm->parameters[PARAMETER_VARIANCE], &variance, err);

	for (int c = 0; !ret && c < stage->shape.channels; c++) {
		stage->mean[c] = mean ? mean[c] : 0;
		stage->inverse_deviation[c] = variance ?
			(float)(1 / sqrt((double)variance[c] + stage->norm->epsilon)) :
			1;
	}
	free(variance);
	free(mean);
	return ret;
}

struct sharing {
	const struct workshop *workshop;
	call_piece *piece;
	const void *context;
};

static int run_piece(void *context, size_t index, int thread, struct error *err)
{
	const struct sharing *sharing = context;

	sharing->piece(sharing->context, index,
		       sharing->workshop->own + thread * sharing->workshop->own_size);
	return 0;
}

int call_share(const struct call *call, size_t count, call_piece *piece, const void *context,
	       struct error *err)
{
	struct sharing sharing = { call->workshop, piece, context };

	return crew_run(call->workshop->crew, count, run_piece, &sharing, err);
}

struct copying {
	float *out;
	const float *in;
	size_t count;
};

static void copy_piece(const void *context, size_t index, float *scratch)
{
	const struct copying *copying = context;
	size_t first = index * COPY_PIECE;

	memcpy(copying->out + first, copying->in + first,
	       MIN(COPY_PIECE, copying->count - first) * sizeof(float));
}

int call_copy(const struct call *call, float *out, const float *in, size_t count, struct error *err)
{
	return call_share(call, DIV_ROUND_UP(count, COPY_PIECE), copy_piece,
			  &(struct copying){ out, in, count }, err);
}
