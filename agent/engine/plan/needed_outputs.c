// SPDX-License-Identifier: MIT
#include "engine/plan/needed_outputs.h"

#include <stdlib.h>

/* What is needed of one node's output. */
struct need {
	int readers;
	bool whole; /* more than its first position is read */
};

/* Whether the first position of an @op's output needs only the first of its input @index. */
static bool keeps_positions_apart(enum operator_kind op, int index)
{
	switch (op) {
	case OP_LINEAR:
	case OP_LAYER_NORM:
	case OP_SCALE:
	case OP_RELU:
	case OP_GELU:
	case OP_CURVE:
	case OP_ADD:
		return true;
	case OP_ATTENTION:
		return index == 0;
	default:
		return false;
	}
}

/* Pooling during the step is safe only if the pool's output does not overlap the step's input. */
static bool can_pool_early(const struct step *step, const struct step *pool)
{
	size_t in_end = step->in[0] + shape_size(step->in_shape) * sizeof(float);
	size_t out_end = pool->out + shape_size(pool->node->shape) * sizeof(float);

	return step->node->op == OP_CONVOLUTION && !step->accumulates &&
		pool->node->op == OP_MAX_POOL && pool->in[0] == step->out &&
		(pool->out >= in_end || out_end <= step->in[0]);
}

int plan_mark_needed_outputs(struct plan *plan, const struct graph *graph, struct block_range range,
			     struct error *err)
{
	int end = graph->blocks[range.end - 1].end;
	struct need *needs = calloc(end, sizeof(*needs));

	if (!needs)
		return error_memory(err);
	needs[end - 1].whole = true;
	for (int i = end - 1; i >= graph->blocks[range.first].first; i--) {
		enum operator_kind op = graph->nodes[i].op;

		for (int k = 0; k < operator_input_count(op); k++) {
			struct need *input = &needs[graph->nodes[i].inputs[k]];

			input->readers++;
			if (op != OP_FIRST_TOKEN)
				input->whole |= needs[i].whole || !keeps_positions_apart(op, k);
		}
	}
	for (int i = 0; i < plan->step_count; i++) {
		struct step *step = &plan->steps[i];

		step->first_only = !needs[step->node - graph->nodes].whole;
		if (i && can_pool_early(step - 1, step) &&
		    needs[step->node->inputs[0]].readers == 1)
			step[-1].pool = step;
	}
	free(needs);
	return 0;
}
