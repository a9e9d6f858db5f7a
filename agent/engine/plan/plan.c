// SPDX-License-Identifier: MIT
#include "engine/plan/plan.h"

#include <math.h>
#include <stdlib.h>

/* The output of one node. */
struct value {
	int readers, last_reader;
	size_t offset, size;
};

struct planner {
	const struct node *nodes;
	int end;
	struct value *values; /* by node */
	int *live; /* the values that hold a place, in order of offset */
	int live_count;
};

static void count_readers(struct planner *planner, int first)
{
	for (int i = first - 1; i < planner->end; i++) {
		const struct node *node = &planner->nodes[i];

		planner->values[i].size =
			ROUND_UP(shape_size(node->shape) * sizeof(float), PLAN_ALIGNMENT);
		for (int k = 0; i >= first && k < operator_input_count(node->op); k++) {
			planner->values[node->inputs[k]].readers++;
			planner->values[node->inputs[k]].last_reader = i;
		}
	}
}

/* Free the places that no node from @now on reads, and give @index the first gap that fits. */
static void place(struct planner *planner, int index, int now)
{
	struct value *value = &planner->values[index];
	int kept = 0, at;

	for (int i = 0; i < planner->live_count; i++)
		if (planner->values[planner->live[i]].last_reader >= now)
			planner->live[kept++] = planner->live[i];
	for (at = 0; at < kept; at++) {
		const struct value *other = &planner->values[planner->live[at]];

		if (value->offset + value->size <= other->offset)
			break;
		value->offset = other->offset + other->size;
	}
	for (int i = kept; i > at; i--)
		planner->live[i] = planner->live[i - 1];
	planner->live[at] = index;
	planner->live_count = kept + 1;
}

/* Whether the next node is an @op, and the only one to read node @index. */
static bool feeds_only(const struct planner *planner, int index, enum operator_kind op)
{
	return index + 1 < planner->end && planner->nodes[index + 1].op == op &&
		planner->values[index].readers == 1 &&
		planner->values[index].last_reader == index + 1;
}

/* Fuse the layers after the filter at @last into @step. Returns the last node that is fused. */
static int fuse_filter(const struct planner *planner, struct step *step, int last)
{
	if (feeds_only(planner, last, OP_BATCH_NORM) || feeds_only(planner, last, OP_SCALE))
		step->folded = &planner->nodes[++last];
	if (feeds_only(planner, last, OP_ADD)) {
		const int *terms = planner->nodes[last + 1].inputs;

		/* The sum overwrites the residual, so nothing may still need that. */
		step->residual = terms[terms[0] == last];
		step->accumulates = planner->values[step->residual].last_reader == last + 1 &&
			step->residual != step->node->inputs[0];
		last += step->accumulates;
	}
	if (feeds_only(planner, last, OP_RELU) || feeds_only(planner, last, OP_GELU))
		step->activation = &planner->nodes[++last];
	return last;
}

static void make_steps(struct plan *plan, struct planner *planner, int first, bool fuse)
{
	place(planner, first - 1, first);
	plan->in = planner->values[first - 1].offset;
	plan->memory_size = planner->values[first - 1].size;

	for (int i = first, last; i < planner->end; i = last + 1) {
		struct step *step = &plan->steps[plan->step_count++];
		const struct node *node = &planner->nodes[i];

		step->node = node;
		step->rectified = planner->nodes[node->inputs[0]].op == OP_RELU;
		step->in_shape = planner->nodes[node->inputs[0]].shape;
		for (int k = 0; k < operator_input_count(node->op); k++)
			step->in[k] = planner->values[node->inputs[k]].offset;

		last = i;
		if (fuse && (node->op == OP_CONVOLUTION || node->op == OP_LINEAR))
			last = fuse_filter(planner, step, i);
		if (step->accumulates) {
			planner->values[last].offset = planner->values[step->residual].offset;
			for (int k = 0; k < planner->live_count; k++)
				if (planner->live[k] == step->residual)
					planner->live[k] = last;
		} else {
			place(planner, last, i);
		}
		step->result = last;
		step->out = planner->values[last].offset;
		plan->out = step->out;
		plan->memory_size = MAX(plan->memory_size, step->out + planner->values[last].size);
	}
}

int plan_make(struct plan *plan, const struct graph *graph, struct block_range range, bool fuse,
	      struct error *err)
{
	struct planner planner = { .nodes = graph->nodes };
	int ret = 0;

	*plan = (struct plan){ 0 };
	if (range.first < 0 || range.first >= range.end || range.end > graph->block_count)
		return error_set(err, -ERANGE, "blocks %d to %d are not a range of the model's %d",
				 range.first, range.end, graph->block_count);
	planner.end = graph->blocks[range.end - 1].end;
	planner.values = calloc(planner.end, sizeof(*planner.values));
	planner.live = calloc(planner.end, sizeof(*planner.live));
	plan->steps = calloc(planner.end, sizeof(*plan->steps));
	if (planner.values && planner.live && plan->steps) {
		count_readers(&planner, graph->blocks[range.first].first);
		make_steps(plan, &planner, graph->blocks[range.first].first, fuse);
	} else {
		ret = error_memory(err);
	}
	free(planner.live);
	free(planner.values);
	return ret;
}

void plan_release(struct plan *plan)
{
	free(plan->steps);
	*plan = (struct plan){ 0 };
}

int node_load_parameters(const struct node *node, float *values[NODE_PARAMETERS], struct error *err)
{
	int ret = 0;

	for (int i = 0; i < NODE_PARAMETERS; i++) {
		values[i] = NULL;
		if (!ret)
			ret = tensor_load(&node->parameters[i], &values[i], err);
	}
	return ret;
}

static int fold(const struct step *step, float *weights, float *bias, struct error *err)
{
	size_t channels = step->node->shape.channels;
	size_t length = step->node->parameters[PARAMETER_WEIGHT].count / channels;
	float *norm[NODE_PARAMETERS];
	int ret = node_load_parameters(step->folded, norm, err);

	for (size_t c = 0; !ret && c < channels; c++) {
		double gain = norm[PARAMETER_WEIGHT][c], shift = 0;

		if (step->folded->op == OP_BATCH_NORM) {
			gain /= sqrt((double)norm[PARAMETER_VARIANCE][c] + step->folded->epsilon);
			shift = norm[PARAMETER_BIAS][c] - norm[PARAMETER_MEAN][c] * gain;
		}
		bias[c] = (float)(bias[c] * gain + shift);
		for (size_t i = c * length; i < (c + 1) * length; i++) {
			float weight = (float)(weights[i] * gain);

			/* Dead channels leave tiny weights, whose products are slow denormals. */
			weights[i] = fabsf(weight) < 1e-20f ? 0 : weight;
		}
	}
	for (int i = 0; i < NODE_PARAMETERS; i++)
		free(norm[i]);
	return ret;
}

int step_load_filter(const struct step *step, float **weights, float **bias, struct error *err)
{
	const struct tensor *parameters = step->node->parameters;
	int ret;

	*bias = NULL;
	ret = tensor_load(&parameters[PARAMETER_WEIGHT], weights, err);
	if (!ret)
		ret = tensor_load(&parameters[PARAMETER_BIAS], bias, err);
	if (!ret && !*bias)
		*bias = calloc(step->node->shape.channels, sizeof(float));
	if (!ret && !*bias)
		ret = error_memory(err);
	if (!ret && step->folded)
		ret = fold(step, *weights, *bias, err);
	return ret;
}

void step_name_in_error(const struct graph *graph, const struct step *step, struct error *err)
{
	const struct block *block = graph->blocks;
	int index = (int)(step->node - graph->nodes), number = 0;

	while (block->end <= index)
		block++;
	for (int i = block->first; i <= index; i++)
		number += graph->nodes[i].op == step->node->op;
	error_prefix(err, "%s, %s %d", block->name, operator_name(step->node->op), number);
}
