// SPDX-License-Identifier: MIT
/* A stage's answers. */
#include <string.h>

#include "kernels/cpu/vector.h"
#include "train/finetune/minibatch.h"
#include "train/finetune/stage.h"

typedef int stage_function(struct stage *stage, const struct message *question,
			   struct message *answer, struct error *err);

static bool is_idle(const struct stage *stage)
{
	for (int slot = 0; slot < stage->settings.slots; slot++)
		if (stage->counts[slot])
			return false;
	return true;
}

/* From the front of a question's data, which are aligned. */
static const float *take_floats(struct slice *in, size_t count)
{
	const float *values = (const float *)in->data;

	return slice_take(in, NULL, count * sizeof(*values)) && cpu_all_finite(values, count) ?
		values :
		NULL;
}

static int find_values(const struct stage *stage, const struct message *question, float **values,
		       size_t *count, struct error *err)
{
	uint64_t array, first;

	if (fields_unpack(question->fields, err, "{sI sI sI}", "array", &array, "first", &first,
			  "count", count) ||
	    array >= ARRAY_SIZE(stage->arrays) || !stage->arrays[array] || !*count ||
	    first > stage->size || *count > stage->size - first || !is_idle(stage))
		return error_malformed(err, "the stage has no such weights just now");
	*values = stage->arrays[array] + first;
	return 0;
}

static int put(struct stage *stage, const struct message *question, struct message *answer,
	       struct error *err)
{
	struct slice in = bytes_slice(&question->data);
	float *values;
	size_t count;
	int ret = find_values(stage, question, &values, &count, err);

	if (ret || !take_floats(&in, count)) {
		if (ret)
			return ret;
		return error_malformed(err, "the weights are cut short, or no numbers");
	}
	memcpy(values, question->data.data, count * sizeof(*values));
	stage->changed = true;
	return 0;
}

static int get(struct stage *stage, const struct message *question, struct message *answer,
	       struct error *err)
{
	float *values;
	size_t count;
	int ret = find_values(stage, question, &values, &count, err);

	if (!ret)
		bytes_add(&answer->data, values, count * sizeof(*values));
	return ret;
}

static int find_slot(const struct stage *stage, const struct message *question, bool busy,
		     int *slot, struct error *err)
{
	if (fields_unpack(question->fields, err, "{si}", "slot", slot) || *slot < 0 ||
	    *slot >= stage->settings.slots || !stage->counts[*slot] == busy || !stage->backprop)
		return error_malformed(err, "a pass is out of turn");
	return 0;
}

static int score(struct stage *stage, struct slice in, size_t count, struct message *answer,
		 struct error *err)
{
	struct examples minibatch;
	double loss = 0;
	int ret = minibatch_unpack(&minibatch, &stage->settings.hyperparameters, in, err);

	if (!ret && minibatch.count != count)
		ret = error_malformed(err, "a pass has not one example for each input");
	if (!ret)
		ret = stage_score(stage, (float *)answer->data.data, &minibatch, &loss, err);
	minibatch_release(&minibatch);
	if (ret)
		return ret;
	return message_add(answer, json_pack("{sf}", "loss", loss), err);
}

static int forward(struct stage *stage, const struct message *question, struct message *answer,
		   struct error *err)
{
	int64_t count = fields_number(question->fields, "count");
	struct slice in = bytes_slice(&question->data);
	int slot, ret = find_slot(stage, question, false, &slot, err);
	float *out;

	if (ret || count < 1 || count > stage->settings.micro_batch ||
	    !take_floats(&in, count * stage->input_size)) {
		if (ret)
			return ret;
		return error_malformed(err, "the inputs of a pass are not as agreed");
	}
	out = bytes_extend(&answer->data, count * stage->output_size * sizeof(*out));
	if (!out)
		return error_memory(err);
	ret = stage_forward(stage, slot, out, (const float *)question->data.data, (int)count, err);
	return ret || !stage_has_head(&stage->settings) ? ret :
							  score(stage, in, count, answer, err);
}

static int backward(struct stage *stage, const struct message *question, struct message *answer,
		    struct error *err)
{
	struct slice in = bytes_slice(&question->data);
	int slot, ret = find_slot(stage, question, true, &slot, err);
	float *out = NULL;

	if (ret || !take_floats(&in, stage->counts[slot] * stage->output_size)) {
		if (ret)
			return ret;
		return error_malformed(err, "the gradients of a pass are not as agreed");
	}
	if (stage->settings.follows_another)
		out = bytes_extend(&answer->data,
				   stage->counts[slot] * stage->input_size * sizeof(*out));
	if (answer->data.failed)
		return error_memory(err);
	return stage_backward(stage, slot, out, (const float *)question->data.data, err);
}

static int apply(struct stage *stage, const struct message *question, struct message *answer,
		 struct error *err)
{
	uint64_t step = fields_number(question->fields, "step");

	if (step >= stage->settings.hyperparameters.steps || !stage->gradients || !is_idle(stage))
		return error_malformed(err, "a step is out of turn");
	return stage_apply(stage, step, err);
}

int stage_answer(struct stage *stage, const struct message *question, struct message *answer,
		 struct error *err)
{
	static const struct {
		const char *kind;
		stage_function *answer;
	} questions[] = { { "put", put },
			  { "get", get },
			  { "forward", forward },
			  { "backward", backward },
			  { "apply", apply } };

	for (size_t i = 0; stage && i < ARRAY_SIZE(questions); i++)
		if (!strcmp(message_kind(question), questions[i].kind))
			return questions[i].answer(stage, question, answer, err) ?:
				(answer->data.failed ? error_memory(err) : 0);
	return error_malformed(err, "the question is unknown, or out of turn");
}
