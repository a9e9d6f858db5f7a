// SPDX-License-Identifier: MIT
#include "engine/backward/fused_layer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/cpu/instruction_set.h"
#include "engine/plan/plan.h"

#define COPY_PIECE ((size_t)1 << 18)

struct builder {
	struct fused_layers *fused_layers;
	const struct node *nodes;
	const struct f32_kernels *f32;
	int *by_node; /* the fused layer that gives its output */
	size_t weight_count;
};

static size_t node_weight_count(const struct node *node)
{
	return node->parameters[PARAMETER_WEIGHT].count + node->parameters[PARAMETER_BIAS].count;
}

static struct fused_layer *start_fused(struct builder *builder, const struct node *node)
{
	struct fused_layer *fused = &builder->fused_layers->all[builder->fused_layers->count++];

	*fused = (struct fused_layer){
		.kind = node->op == OP_CONVOLUTION || node->op == OP_LINEAR ? &filter_kind :
									      &layer_kind,
		.f32 = builder->f32,
		.node = node,
		.norm = node->op == OP_BATCH_NORM || node->op == OP_SCALE ? node : NULL,
		.in_shape = builder->nodes[node->inputs[0]].shape,
		.shape = node->shape,
		.input_count = operator_input_count(node->op),
		.first_weight = builder->weight_count,
		.weight_count = node_weight_count(node),
	};
	for (int i = 0; i < fused->input_count; i++)
		fused->inputs[i] = builder->by_node[node->inputs[i]];
	return fused;
}

static void finish_fused(struct builder *builder, struct fused_layer *fused, int result)
{
	const struct fused_layer *all = builder->fused_layers->all;

	builder->by_node[result] = (int)(fused - all);
	builder->weight_count += fused->weight_count;
	fused->input_has_gradient = all[fused->inputs[0]].has_gradient;
	fused->has_gradient = fused->weight_count;
	for (int i = 0; i < fused->input_count; i++)
		fused->has_gradient |= all[fused->inputs[i]].has_gradient;
	fused->kind->describe(fused);
}

static int add_step(struct builder *builder, const struct step *step, struct error *err)
{
	struct fused_layer *fused = start_fused(builder, step->node);
	/*
	 * A GELU's backward pass reads its input, which must therefore be an activation of its own.
	 */
	bool splits = step->activation && step->activation->op != OP_RELU;

	if (fused->kind == &layer_kind && !layer_exists(step->node->op))
		return error_set(err, -EOPNOTSUPP,
				 "it cannot be trained: split the model after it");
	if (step->folded) {
		fused->norm = step->folded;
		fused->weight_count += node_weight_count(step->folded);
	}
	if (step->accumulates)
		fused->inputs[fused->input_count++] = builder->by_node[step->residual];
	fused->rectifies = step->activation && !splits;
	finish_fused(builder, fused, step->result - splits);
	if (splits)
		finish_fused(builder, start_fused(builder, step->activation), step->result);
	return 0;
}

int fused_layers_make(struct fused_layers *fused_layers, const struct graph *graph,
		      struct block_range range, bool input_gradient, struct error *err)
{
	struct builder builder = { .fused_layers = fused_layers, .nodes = graph->nodes };
	int limit = instructions_limit(err), ret;
	struct plan plan;

	*fused_layers = (struct fused_layers){ 0 };
	if (limit < 0)
		return limit;
	builder.f32 = instructions_f32(limit);
	builder.by_node = calloc(graph->node_count, sizeof(*builder.by_node));
	fused_layers->all = calloc(graph->node_count, sizeof(*fused_layers->all));
	ret = plan_make(&plan, graph, range, true, err);
	if (!ret && !(builder.by_node && fused_layers->all))
		ret = error_memory(err);
	if (!ret)
		fused_layers->all[fused_layers->count++] =
			(struct fused_layer){ .shape = graph_input_shape(graph, range),
					      .has_gradient = input_gradient };
	for (int i = 0; !ret && i < plan.step_count; i++) {
		ret = add_step(&builder, &plan.steps[i], err);
		if (ret)
			step_name_in_error(graph, &plan.steps[i], err);
	}
	plan_release(&plan);
	free(builder.by_node);
	return ret;
}

void fused_layers_release(struct fused_layers *fused_layers)
{
	free(fused_layers->all);
	*fused_layers = (struct fused_layers){ 0 };
}

int fused_load_statistics(const struct fused_layer *fused, struct error *err)
{
	float *mean = NULL, *variance = NULL;
	int ret = tensor_load(&fused->norm->parameters[PARAMETER_MEAN], &mean, err);

	if (!ret)
		ret = tensor_load(&fused->norm->parameters[PARAMETER_VARIANCE], &variance, err);
	for (int c = 0; !ret && c < fused->shape.channels; c++) {
		fused->mean[c] = mean ? mean[c] : 0;
		fused->inverse_deviation[c] = variance ?
			(float)(1 / sqrt((double)variance[c] + fused->norm->epsilon)) :
			1;
	}
	free(variance);
	free(mean);
	return ret;
}

struct parallel_call {
	const struct workspace *workspace;
	call_piece *piece;
	const void *context;
};

static int run_piece(void *context, size_t index, int thread, struct error *err)
{
	const struct parallel_call *parallel_call = context;

	parallel_call->piece(parallel_call->context, index,
			     parallel_call->workspace->own +
				     thread * parallel_call->workspace->own_size);
	return 0;
}

int call_in_parallel(const struct layer_call *call, size_t count, call_piece *piece,
		     const void *context, struct error *err)
{
	struct parallel_call parallel_call = { .workspace = call->workspace,
					       .piece = piece,
					       .context = context };

	return thread_pool_run(call->workspace->pool, count, run_piece, &parallel_call, err);
}

struct copy {
	float *out;
	const float *in;
	size_t count;
};

static void copy_piece(const void *context, size_t index, float *scratch)
{
	const struct copy *copy = context;
	size_t first = index * COPY_PIECE;

	memcpy(copy->out + first, copy->in + first,
	       MIN(COPY_PIECE, copy->count - first) * sizeof(float));
}

int call_copy(const struct layer_call *call, float *out, const float *in, size_t count,
	      struct error *err)
{
	return call_in_parallel(call, DIV_ROUND_UP(count, COPY_PIECE), copy_piece,
				&(struct copy){ .out = out, .in = in, .count = count }, err);
}
