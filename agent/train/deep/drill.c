// SPDX-License-Identifier: MIT
#include "train/deep/drill.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"
#include "train/deep/pupil.h"

#define MOVED_AT_ONCE ((size_t)1 << 20)

struct stage_settings drill_settings(const struct drill *drill, enum stage_duty duty)
{
	return (struct stage_settings){ &drill->split.model->graph,
					drill->syllabus,
					duty,
					split_tail(&drill->split),
					.micro_batch = drill->layout->micro_batch,
					.slots = 1,
					recipe_memory(drill->recipe->memory),
					catalog_folder(drill->schooling->catalog),
					&drill->schooling->options->crew };
}

struct hearing {
	size_t size;
	struct parcel *answer;
};

static int take_answer(void *context, size_t share, struct parcel *answer, struct error *err)
{
	const struct hearing *hearing = context;

	if (answer->data.size != hearing->size ||
	    !cpu_all_finite((const float *)answer->data.data, hearing->size / sizeof(float)))
		return error_malformed(err, "a stage's answer has the wrong size, or no numbers");
	if (hearing->answer) {
		*hearing->answer = *answer;
		*answer = (struct parcel){ 0 };
	}
	return 0;
}

int drill_ask(struct drill *drill, size_t holder, json_t *fields, struct slice data, size_t size,
	      struct parcel *answer, struct error *err)
{
	struct hearing hearing = { size, answer };
	struct question question = { fields, data, size, take_answer, .context = &hearing, true };
	struct parcel own = { fields, { (uint8_t *)data.data, data.size } }, result = { 0 };
	int ret;

	if (holder == EVERY_SHARE)
		return circle_ask(drill->schooling->circle, &question, err);
	if (holder != THE_SOLVER)
		return circle_ask_one(drill->schooling->circle, holder, &question, err);
	answer = answer ?: &result;
	answer->fields = json_object();
	ret = fields && answer->fields ? stage_answer(drill->own, &own, answer, err) :
					 error_memory(err);
	parcel_release(&result);
	json_decref(fields);
	return ret;
}

int drill_enrol(struct drill *drill)
{
	struct bytes data = { 0 };
	int ret;

	bytes_add(&data, &drill->syllabus, sizeof(drill->syllabus));
	ret = split_pack(&data, &drill->split, drill->err);
	if (!ret)
		ret = drill_ask(drill, EVERY_SHARE,
				json_pack("{ss sI}", "kind", "enrol", "memory",
					  (json_int_t)drill->recipe->memory),
				bytes_slice(&data), 0, NULL, drill->err);
	bytes_release(&data);
	return ret;
}

int drill_add_post(struct drill *drill, size_t holder, struct stage_settings settings)
{
	struct post *post = &drill->posts[drill->post_count++];

	settings.follows_another = settings.range.first > drill->split.block;
	*post = (struct post){ holder, settings.follows_another ? drill->size : 0,
			       stage_size(&settings), settings };
	drill->size = post->first + post->size;
	if (holder == THE_SOLVER)
		return stage_create(&drill->own, &settings, drill->err);
	return drill_ask(drill, holder,
			 json_pack("{ss si si si si si si}", "kind", "stage", "duty", settings.duty,
				   "first", settings.range.first, "end", settings.range.end,
				   "micro_batch", settings.micro_batch, "slots", settings.slots,
				   "compression", drill->schooling->options->compression),
			 (struct slice){ 0 }, 0, NULL, drill->err);
}

void drill_leave_posts(struct drill *drill)
{
	stage_destroy(drill->own);
	drill->own = NULL;
	drill->post_count = 0;
}

static int move_piece(struct drill *drill, const struct post *post, bool gets, int array,
		      size_t first, float *values, size_t count)
{
	size_t size = count * sizeof(*values);
	struct parcel answer = { 0 };
	int ret = drill_ask(drill, post->holder,
			    json_pack("{ss si sI sI}", "kind", gets ? "get" : "put", "array", array,
				      "first", (json_int_t)(first - post->first), "count",
				      (json_int_t)count),
			    (struct slice){ (uint8_t *)values, gets ? 0 : size }, gets ? size : 0,
			    gets ? &answer : NULL, drill->err);

	if (!ret && gets)
		memcpy(values, answer.data.data, size);
	parcel_release(&answer);
	return ret;
}

/* Where every share has a copy, the solver's own is the one that counts. */
static int move(struct drill *drill, bool gets, int array, size_t first, float *values,
		size_t count)
{
	int ret = 0;

	for (const struct post *post = drill->posts; post < drill->posts + drill->post_count;
	     post++) {
		size_t end = MIN(first + count, post->first + post->size);

		if (gets && post->holder == EVERY_SHARE)
			continue;
		for (size_t at = MAX(first, post->first); !ret && at < end; at += MOVED_AT_ONCE)
			ret = move_piece(drill, post, gets, array, at, values + (at - first),
					 MIN(end - at, MOVED_AT_ONCE));
	}
	return ret;
}

int drill_get(struct drill *drill, int array, size_t first, float *values, size_t count)
{
	return move(drill, true, array, first, values, count);
}

int drill_put(struct drill *drill, int array, size_t first, const float *values, size_t count)
{
	return move(drill, false, array, first, (float *)values, count);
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

static int take_records(void *context, size_t share, struct parcel *answer, struct error *err)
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

int drill_fetch(struct drill *drill, const char *kind, const struct coding *coding,
		const size_t *indices, size_t count, record_keeper *keep, void *context,
		struct error *err)
{
	size_t size = coding_record_size(coding), most = MIN(pupil_marks_at_once(size), count);
	struct delivery delivery = { coding, indices, 0, malloc(most * size * sizeof(half) + 1),
				     keep,   context };
	struct schooling *schooling = drill->schooling;
	uint64_t marks[MARK_LIMIT];
	int ret = delivery.records ? 0 : error_memory(err);

	for (; !ret && count; count -= delivery.count, delivery.indices += delivery.count) {
		struct question question = { json_pack("{ss}", "kind", kind),
					     .most = most * (size * sizeof(half) + 1), take_records,
					     .context = &delivery, true };

		delivery.count = MIN(count, most);
		for (size_t i = 0; i < delivery.count; i++)
			marks[i] = schooling->examples.items[delivery.indices[i]].mark;
		question.data = (struct slice){ (uint8_t *)marks, delivery.count * sizeof(*marks) };
		ret = circle_ask(schooling->circle, &question, err);
	}
	if (coding == &drill->split.coding)
		schooling->report->activation_bytes += delivery.bytes;
	free(delivery.records);
	return ret;
}
