// SPDX-License-Identifier: MIT
#include "train/question.h"

#include <string.h>

#include "train/finetune/finetune_worker.h"
#include "train/plan/planner.h"

#define PROBE_LIMIT (16 * MIB)

struct wrapped {
	json_t *fields;
	const uint8_t *data;
	size_t size;
};

static const struct struct_field wrapped_fields[] = {
	FIELD_JSON(struct wrapped, fields),
	FIELD_ARRAY(struct wrapped, data, size),
};
static const struct struct_type wrapped_type = STRUCT_TYPE(struct wrapped, wrapped_fields);

static int measure(struct shard *shard, uint64_t coding, struct message *answer, struct error *err)
{
	struct plan_store store;
	int ret;

	if (coding >= CODING_COUNT)
		return error_malformed(err, "the coding is unknown");
	ret = planner_survey(&store, shard, (int)coding, shard->seconds_per_photo, err);
	if (ret)
		return ret;
	return message_add(answer,
			   json_pack("{sf sf sf sf sf sf si}", "examples", store.examples,
				     "lacking", store.lacking, "photo_bytes", store.photo_bytes,
				     "seconds_per_photo", store.seconds_per_photo, "speed",
				     store.speed, "memory", store.memory, "cached", store.cached),
			   err);
}

static int answer_message(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct wrapped *in = request;
	struct message question = { in->fields, { (uint8_t *)in->data, in->size } };
	struct message answer = { pool_adopt_json(&shard->result_memory, json_object()),
				  shard->packed };
	size_t size = MIN((size_t)fields_number(in->fields, "size"), PROBE_LIMIT);
	int ret = 0;

	if (!strcmp(message_kind(&question), "measure"))
		ret = measure(shard, fields_number(in->fields, "coding"), &answer, err);
	else if (!strcmp(message_kind(&question), "probe") && bytes_extend(&answer.data, size))
		memset(answer.data.data, 0, size);

	else
		ret = error_malformed(err, "the request is out of turn");
	shard->packed = answer.data;
	*(struct wrapped *)result =
		(struct wrapped){ answer.fields, answer.data.data, answer.data.size };
	return ret;
}

const struct shard_op message_op = {
	.name = "message",
	.request = &wrapped_type,
	.result = &wrapped_type,
	.run = answer_message,
	.latest = SHARD_DELIVERED,
};

static int take_answer(void *context, size_t shard, const void *value, struct error *err)
{
	const struct question *question = context;
	const struct wrapped *in = value;
	struct message answer = { json_incref(in->fields) };
	int ret;

	bytes_add(&answer.data, in->data, in->size);
	ret = answer.data.failed ? error_memory(err) :
				   question->take(question->context, shard, &answer, err);
	message_release(&answer);
	return ret;
}

int session_ask_one(struct training_session *session, size_t shard, struct question *question,
		    struct error *err)
{
	struct wrapped request = { question->fields, question->data.data, question->data.size };
	struct shard_call call = {
		.op = &message_op,
		.request = &request,
		.most = question->most,
		.take = question->take ? take_answer : NULL,
		.context = question,
		.in_any_order = question->in_any_order,
	};
	int ret;

	if (!question->fields)
		return error_memory(err);
	ret = shard == SIZE_MAX ? session_call(session, &call, err) :
				  session_call_one(session, shard, &call, err);
	json_decref(question->fields);
	return ret;
}

int session_ask(struct training_session *session, struct question *question, struct error *err)
{
	return session_ask_one(session, SIZE_MAX, question, err);
}
