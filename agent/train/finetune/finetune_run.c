// SPDX-License-Identifier: MIT
#include "train/finetune/finetune_run.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"
#include "train/finetune/finetune_worker.h"

#define MOVED_AT_ONCE ((size_t)1 << 20)

struct stage_settings finetune_run_settings(const struct finetune_run *finetune_run,
					    enum stage_duty duty)
{
	return (struct stage_settings){ .graph = &finetune_run->split.model->graph,
					.hyperparameters = finetune_run->hyperparameters,
					.duty = duty,
					.range = split_suffix(&finetune_run->split),
					.micro_batch = finetune_run->layout->micro_batch,
					.slots = 1,
					.memory = recipe_memory(finetune_run->recipe->memory),
					.folder =
						catalog_folder(finetune_run->training_run->catalog),
					.pool = &finetune_run->training_run->options->pool };
}

struct hearing {
	size_t size;
	struct message *answer;
};

static int take_answer(void *context, size_t shard, struct message *answer, struct error *err)
{
	const struct hearing *hearing = context;

	if (answer->data.size != hearing->size ||
	    !cpu_all_finite((const float *)answer->data.data, hearing->size / sizeof(float)))
		return error_malformed(err, "a stage's answer has the wrong size, or no numbers");
	if (hearing->answer) {
		*hearing->answer = *answer;
		*answer = (struct message){ 0 };
	}
	return 0;
}

int finetune_run_ask(struct finetune_run *finetune_run, size_t holder, json_t *fields,
		     struct slice data, size_t size, struct message *answer, struct error *err)
{
	struct hearing hearing = { .size = size, .answer = answer };
	struct question question = { .fields = fields,
				     .data = data,
				     .most = size,
				     .take = take_answer,
				     .context = &hearing,
				     .in_any_order = true };
	struct message own = { .fields = fields,
			       .data = { .data = (uint8_t *)data.data, .size = data.size } },
		       result = { 0 };
	int ret;

	if (holder == EVERY_SHARD)
		return session_ask(finetune_run->training_run->session, &question, err);
	if (holder != THE_SOLVER)
		return session_ask_one(finetune_run->training_run->session, holder, &question, err);
	answer = answer ?: &result;
	answer->fields = json_object();
	ret = fields && answer->fields ? stage_answer(finetune_run->own, &own, answer, err) :
					 error_memory(err);
	message_release(&result);
	json_decref(fields);
	return ret;
}

int finetune_run_enrol(struct finetune_run *finetune_run)
{
	struct bytes data = { 0 };
	int ret;

	bytes_add(&data, &finetune_run->hyperparameters, sizeof(finetune_run->hyperparameters));
	ret = split_pack(&data, &finetune_run->split, finetune_run->err);
	if (!ret)
		ret = finetune_run_ask(finetune_run, EVERY_SHARD,
				       json_pack("{ss sI}", "kind", "enrol", "memory",
						 (json_int_t)finetune_run->recipe->memory),
				       bytes_slice(&data), 0, NULL, finetune_run->err);
	bytes_release(&data);
	return ret;
}

int finetune_run_add_post(struct finetune_run *finetune_run, size_t holder,
			  struct stage_settings settings)
{
	struct post *post = &finetune_run->posts[finetune_run->post_count++];

	settings.follows_another = settings.range.first > finetune_run->split.block;
	*post = (struct post){ .holder = holder,
			       .first = settings.follows_another ? finetune_run->size : 0,
			       .size = stage_size(&settings),
			       .settings = settings };
	finetune_run->size = post->first + post->size;
	if (holder == THE_SOLVER)
		return stage_create(&finetune_run->own, &settings, finetune_run->err);
	return finetune_run_ask(finetune_run, holder,
				json_pack("{ss si si si si si si}", "kind", "stage", "duty",
					  settings.duty, "first", settings.range.first, "end",
					  settings.range.end, "micro_batch", settings.micro_batch,
					  "slots", settings.slots, "compression",
					  finetune_run->training_run->options->compression),
				(struct slice){ 0 }, 0, NULL, finetune_run->err);
}

void finetune_run_leave_posts(struct finetune_run *finetune_run)
{
	stage_destroy(finetune_run->own);
	finetune_run->own = NULL;
	finetune_run->post_count = 0;
}

static int move_piece(struct finetune_run *finetune_run, const struct post *post, bool gets,
		      int array, size_t first, float *values, size_t count)
{
	size_t size = count * sizeof(*values);
	struct message answer = { 0 };
	int ret = finetune_run_ask(
		finetune_run, post->holder,
		json_pack("{ss si sI sI}", "kind", gets ? "get" : "put", "array", array, "first",
			  (json_int_t)(first - post->first), "count", (json_int_t)count),
		(struct slice){ .data = (uint8_t *)values, .size = gets ? 0 : size },
		gets ? size : 0, gets ? &answer : NULL, finetune_run->err);

	if (!ret && gets)
		memcpy(values, answer.data.data, size);
	message_release(&answer);
	return ret;
}

/* Where every shard has a copy, the solver's own is the one that counts. */
static int move(struct finetune_run *finetune_run, bool gets, int array, size_t first,
		float *values, size_t count)
{
	int ret = 0;

	for (const struct post *post = finetune_run->posts;
	     post < finetune_run->posts + finetune_run->post_count; post++) {
		size_t end = MIN(first + count, post->first + post->size);

		if (gets && post->holder == EVERY_SHARD)
			continue;
		for (size_t at = MAX(first, post->first); !ret && at < end; at += MOVED_AT_ONCE)
			ret = move_piece(finetune_run, post, gets, array, at, values + (at - first),
					 MIN(end - at, MOVED_AT_ONCE));
	}
	return ret;
}

int finetune_run_get(struct finetune_run *finetune_run, int array, size_t first, float *values,
		     size_t count)
{
	return move(finetune_run, true, array, first, values, count);
}

int finetune_run_put(struct finetune_run *finetune_run, int array, size_t first,
		     const float *values, size_t count)
{
	return move(finetune_run, false, array, first, (float *)values, count);
}

struct delivery {
	const struct coding *coding;
	const size_t *indices;
	size_t count;
	half *records;
	record_keeper *keep;
	void *context;
	uint64_t bytes;
};

static int take_records(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct delivery *delivery = context;
	struct slice in = bytes_slice(&answer->data);
	const half *record = delivery->records;
	const uint8_t *present = in.data;
	size_t found = 0;
	int ret;

	if (!slice_take(&in, NULL, delivery->count))
		return error_malformed(err, "the records are cut short");
	for (size_t i = 0; i < delivery->count; i++)
		found += !!present[i];
	delivery->bytes += in.size;
	ret = found ? coding_unpack_records(&in, delivery->coding, delivery->records, found, err) :
		      0;
	for (size_t i = 0; !ret && i < delivery->count; i++) {
		if (!present[i])
			continue;
		ret = delivery->keep(delivery->context, delivery->indices[i], record, err);
		record += coding_record_size(delivery->coding);
	}
	return ret;
}

int finetune_run_fetch(struct finetune_run *finetune_run, const char *kind,
		       const struct coding *coding, const size_t *indices, size_t count,
		       record_keeper *keep, void *context, struct error *err)
{
	size_t size = coding_record_size(coding),
	       most = MIN(finetune_worker_marks_at_once(size), count);
	struct delivery delivery = { .coding = coding,
				     .indices = indices,
				     .count = 0,
				     .records = malloc(most * size * sizeof(half) + 1),
				     .keep = keep,
				     .context = context };
	struct training_run *training_run = finetune_run->training_run;
	uint64_t marks[MARK_LIMIT];
	int ret = delivery.records ? 0 : error_memory(err);

	for (; !ret && count; count -= delivery.count, delivery.indices += delivery.count) {
		struct question question = { .fields = json_pack("{ss}", "kind", kind),
					     .most = most * (size * sizeof(half) + 1),
					     .take = take_records,
					     .context = &delivery,
					     .in_any_order = true };

		delivery.count = MIN(count, most);
		for (size_t i = 0; i < delivery.count; i++)
			marks[i] = training_run->examples.items[delivery.indices[i]].hash;
		question.data = (struct slice){ .data = (uint8_t *)marks,
						.size = delivery.count * sizeof(*marks) };
		ret = session_ask(training_run->session, &question, err);
	}
	if (coding == &finetune_run->split.coding)
		training_run->report->activation_bytes += delivery.bytes;
	free(delivery.records);
	return ret;
}
