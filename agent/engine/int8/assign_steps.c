// SPDX-License-Identifier: MIT
#include "engine/int8/assign_steps.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/int8.h"

/*
 * A sum overwrites its residual, and a max pool passes on its input's codes. Values that are linked
 * in these ways form a family, which is either all quantised or all floats.
 */
struct member {
	int family; /* the first node of this value's family */
	bool floats; /* set in that first node if the family must be floats */
};

bool int8_suits(const struct step *step)
{
	const struct node *node = step->node;
	enum operator_kind after = step->activation ? step->activation->op : OP_RELU;

	return (node->op == OP_CONVOLUTION || node->op == OP_LINEAR) && node->groups == 1 &&
		node->shape.channels % INT8_CHANNELS == 0 &&
		node->parameters[PARAMETER_WEIGHT].count / node->shape.channels <=
		INT8_DEPTH_LIMIT &&
		(after == OP_RELU || (after == OP_GELU && !step->accumulates));
}

static const struct int8_coding *coding_of(const struct int8_calibration *calibration, int node)
{
	return calibration->nodes[node].coding.step ? &calibration->nodes[node].coding : NULL;
}

/* The coding of its input, if the step is a filter in int8. */
static const struct int8_coding *filter_coding(const struct int8_calibration *calibration,
					       const struct step *step)
{
	bool quantised = calibration->nodes[step->node - calibration->graph->nodes].quantised;

	return quantised && int8_suits(step) ? coding_of(calibration, step->node->inputs[0]) : NULL;
}

static bool keeps_codes(const struct int8_calibration *calibration, const struct step *step)
{
	const struct int8_coding *in = coding_of(calibration, step->node->inputs[0]),
				 *out = coding_of(calibration, step->result);
	bool same = step->node->op == OP_MAX_POOL && in && out;

	for (int c = 0; same && c < step->in_shape.channels; c++)
		same = in->step[c] == out->step[c] && in->zero[c] == out->zero[c];
	return same;
}

/* The kernels do a ReLU by clamping codes at 0, which works only if the zero point is 0. */
static bool can_write_codes(const struct int8_calibration *calibration, const struct step *step)
{
	const struct int8_coding *out = coding_of(calibration, step->result);
	bool rectifies = step->activation && step->activation->op == OP_RELU;

	for (int c = 0; out && rectifies && c < step->node->shape.channels; c++)
		if (out->zero[c])
			return false;
	return out;
}

static void need_floats(struct member *members, int node)
{
	members[members[node].family].floats = true;
}

static void find_needs(struct member *members, const struct plan *plan,
		       const struct int8_calibration *calibration)
{
	for (int i = 0; i < calibration->graph->node_count; i++)
		members[i].family = i;
	need_floats(members, (int)(plan->steps->node - calibration->graph->nodes) - 1);
	for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
		const struct node *node = step->node;
		bool quantised = filter_coding(calibration, step);

		if (keeps_codes(calibration, step)) {
			members[step->result].family = members[node->inputs[0]].family;
			continue;
		}
		if (step->accumulates)
			members[step->result].family = members[step->residual].family;
		if (!quantised || !can_write_codes(calibration, step))
			need_floats(members, step->result);
		for (int k = 0; !quantised && k < operator_input_count(node->op); k++)
			need_floats(members, node->inputs[k]);
	}
	need_floats(members, plan->steps[plan->step_count - 1].result);
}

int int8_assign_steps(struct plan *plan, const struct int8_calibration *calibration, bool floats,
		      struct error *err)
{
	struct member *members = calloc(calibration->graph->node_count, sizeof(*members));

	if (!members)
		return error_memory(err);
	find_needs(members, plan, calibration);
	for (struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
		bool coded = !floats && !members[members[step->result].family].floats;

		step->saves_memory = true;
		step->int8 = (struct int8_marks){
			.in = filter_coding(calibration, step),
			.coded_in =
				!floats && !members[members[step->node->inputs[0]].family].floats,
			.out = coded ? coding_of(calibration, step->result) : NULL,
			.old = coded && step->accumulates ? coding_of(calibration, step->residual) :
							    NULL,
		};
	}
	free(members);
	return 0;
}
