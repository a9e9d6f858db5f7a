// SPDX-License-Identifier: MIT
#include "train/deep/pupil.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "label/deep/refill.h"
#include "train/deep/bottleneck.h"
#include "train/deep/courier.h"
#include "train/deep/lot.h"
#include "train/transit.h"

struct entry {
	uint64_t mark;
	int64_t content;
};

struct pupil {
	struct share *share;
	struct entry *entries; /* by mark */
	struct syllabus syllabus;
	size_t memory;
	struct split split;
	struct refill refill;
	bool has_warned;

	struct stage *stage;
	struct courier *courier;

	struct bytes packed_tail;
	struct tail tail;
};

typedef int pupil_function(struct pupil *pupil, const struct parcel *question,
			   struct parcel *answer, struct error *err);

static void leave_stage(struct pupil *pupil)
{
	courier_destroy(pupil->courier);
	stage_destroy(pupil->stage);
	pupil->courier = NULL;
	pupil->stage = NULL;
}

void pupil_destroy(struct pupil *pupil)
{
	if (!pupil)
		return;
	leave_stage(pupil);
	refill_release(&pupil->refill);
	tail_release(&pupil->tail);
	bytes_release(&pupil->packed_tail);
	split_release(&pupil->split);
	free(pupil->entries);
	free(pupil);
}

static int enrol(struct share *share, const struct parcel *question, struct error *err)
{
	const struct examples *examples = &share->examples;
	struct slice in = bytes_slice(&question->data);
	struct pupil *pupil;

	pupil_destroy(share->pupil);
	share->pupil = pupil = calloc(1, sizeof(*pupil));
	if (!pupil)
		return error_memory(err);
	pupil->share = share;
	pupil->memory = recipe_memory(fields_number(question->fields, "memory"));
	pupil->refill = (struct refill){ share->site, share->crew, &pupil->split };
	pupil->entries = calloc(examples->count + 1, sizeof(*pupil->entries));
	if (!pupil->entries)
		return error_memory(err);
	for (size_t i = 0; i < examples->count; i++)
		pupil->entries[i] =
			(struct entry){ examples->items[i].mark, examples->items[i].content };
	qsort(pupil->entries, examples->count, sizeof(*pupil->entries), compare_marks);

	if (!share->site->labeller || !slice_take(&in, &pupil->syllabus, sizeof(pupil->syllabus)) ||
	    !syllabus_is_sound(&pupil->syllabus))
		return error_malformed(err, "the recipe makes no sense");
	return split_unpack(&pupil->split, share->site->labeller->model, &in, err);
}

static bool may_hold(const struct pupil *pupil, const struct stage_settings *settings)
{
	struct block_range range = settings->range, whole = split_tail(&pupil->split);

	if (range.first < whole.first || range.end <= range.first || range.end > whole.end ||
	    settings->micro_batch < 1 || settings->micro_batch > BATCH_LIMIT ||
	    settings->slots < 1 || settings->slots > BATCH_LIMIT / settings->micro_batch + 1 ||
	    !stage_size(settings))
		return false;
	return settings->duty == STAGE_LEARNS ||
		((settings->duty == STAGE_COPIES || settings->duty == STAGE_OBSERVES) &&
		 range.first == whole.first && range.end == whole.end);
}

static int take_stage(struct pupil *pupil, const struct parcel *question, struct parcel *answer,
		      struct error *err)
{
	struct stage_settings settings = { &pupil->split.model->graph, pupil->syllabus,
					   .memory = pupil->memory,
					   catalog_folder(pupil->share->site->catalog),
					   pupil->share->crew };
	unsigned int compression;
	int ret = fields_unpack(question->fields, err, "{si si si si si si}", "duty",
				&settings.duty, "first", &settings.range.first, "end",
				&settings.range.end, "micro_batch", &settings.micro_batch, "slots",
				&settings.slots, "compression", &compression);

	if (ret || compression >= COMPRESSION_COUNT || !may_hold(pupil, &settings))
		return error_malformed(err, "the stage makes no sense");
	settings.follows_another = settings.range.first > pupil->split.block;
	leave_stage(pupil);
	ret = stage_create(&pupil->stage, &settings, err);
	if (ret || settings.duty != STAGE_COPIES)
		return ret;
	return courier_create(&pupil->courier, pupil->stage, compression, pupil->entries->mark,
			      err);
}

/* Unless @contents is NULL, it gets those of this share that the cache lacks. */
static int visit_cache(struct pupil *pupil, half *records, bool *present, int64_t *contents,
		       const uint64_t *marks, size_t count, struct error *err)
{
	const struct refill *refill = &pupil->refill;
	const struct backbone *cache = refill->tail ? &refill->features : &refill->activations;
	struct catalog *catalog = pupil->share->site->catalog;
	int ret = catalog_begin_read(catalog, err), done = 0;

	for (size_t i = 0; ret >= 0 && i < count; i++) {
		const struct entry *entry =
			bsearch(&marks[i], pupil->entries, pupil->share->examples.count,
				sizeof(*entry), compare_marks);
		const half *record;

		ret = entry ? cache_read(catalog, cache, entry->content, &record, err) : 0;
		present[i] = ret > 0;
		if (present[i] && records)
			memcpy(records + done++ * cache->feature_count, record,
			       cache->feature_count * sizeof(*record));
		else if (!present[i] && entry && contents)
			*contents++ = entry->content;
	}
	return catalog_end(catalog, MIN(ret, 0), err);
}

int pupil_read(struct pupil *pupil, half *records, bool *present, const uint64_t *marks,
	       size_t count, struct error *err)
{
	int64_t *lacking = calloc(count + 1, sizeof(*lacking));
	int ret = lacking ? visit_cache(pupil, records, present, lacking, marks, count, err) :
			    error_memory(err);
	size_t lacked = 0;

	while (!ret && lacking[lacked])
		lacked++;
	if (lacked)
		ret = refill_run(&pupil->refill, lacking, lacked, err) ?:
			visit_cache(pupil, records, present, NULL, marks, count, err);
	if (pupil->refill.unreadable && !pupil->has_warned)
		log_warning("photos that cannot be read are left out; one of them: %s",
			    pupil->refill.problem.message);
	pupil->has_warned = pupil->refill.unreadable;
	pupil->share->computed += pupil->refill.computed;
	pupil->share->bytes_read += pupil->refill.bytes_read;
	pupil->refill.computed = pupil->refill.bytes_read = 0;
	free(lacking);
	return ret;
}

static int send_records(struct pupil *pupil, const struct parcel *question, struct parcel *answer,
			struct error *err)
{
	struct coding features = { CODING_FP16,
				   { 1, 1, (int)pupil->share->backbone->feature_count } };
	const struct coding *coding = pupil->refill.tail ? &features : &pupil->split.coding;
	size_t count = question->data.size / sizeof(uint64_t), size = coding_record_size(coding);
	size_t found = 0;
	half *records;
	bool *present;
	int ret;

	if (!count || count > pupil_marks_at_once(size) ||
	    !strcmp(parcel_kind(question), "features") != !!pupil->refill.tail)
		return error_malformed(err, "too many records are asked for, or out of turn");
	present = bytes_extend(&answer->data, count);
	records = malloc(count * size * sizeof(*records));
	ret = present && records ? pupil_read(pupil, records, present,
					      (const uint64_t *)question->data.data, count, err) :
				   error_memory(err);
	for (size_t i = 0; !ret && i < count; i++)
		found += present[i];
	if (found)
		ret = coding_pack_records(&answer->data, coding, records, found, err);
	free(records);
	return ret;
}

/* A pass through the whole stage and back, for each micro-batch of a lot's examples that are here. */
struct practice {
	struct pupil *pupil;
	struct examples lot;
	struct observations *observations; /* or NULL */
	double loss;
	half *records;
	float *inputs, *gradients, *features;
};

static int make_pass(struct practice *practice, const struct examples *some, struct error *err)
{
	const struct coding *coding = &practice->pupil->split.coding;
	struct stage *stage = practice->pupil->stage;
	size_t size = stage->input_size;
	int ret = 0;

	for (size_t i = 0; !ret && i < some->count; i++)
		ret = coding_decode(coding, practice->inputs + i * size,
				    practice->records + i * coding_record_size(coding), err);
	ret = ret ?:
		    stage_forward(stage, 0, practice->features, practice->inputs, (int)some->count,
				  err);
	ret = ret ?: stage_score(stage, practice->features, some, &practice->loss, err);
	ret = ret ?:
		    stage_backward(stage, 0, practice->observations ? practice->gradients : NULL,
				   practice->features, err);
	for (size_t i = 0; !ret && practice->observations && i < some->count; i++)
		ret = observations_add(practice->observations, practice->inputs + i * size,
				       practice->gradients + i * size, err);
	return ret;
}

static void keep_own(struct examples *lot, const struct pupil *pupil)
{
	size_t count = lot->count;

	lot->count = 0;
	for (size_t i = 0; i < count; i++)
		if (bsearch(&lot->items[i].mark, pupil->entries, pupil->share->examples.count,
			    sizeof(*pupil->entries), compare_marks))
			lot->items[lot->count++] = lot->items[i];
}

static int practise_some(struct practice *practice, size_t first, size_t count, struct error *err)
{
	struct examples some = practice->lot;
	uint64_t marks[BATCH_LIMIT] = { 0 };
	bool present[BATCH_LIMIT];
	int ret;

	some.items += first;
	some.count = 0;
	for (size_t i = 0; i < count; i++)
		marks[i] = some.items[i].mark;
	ret = pupil_read(practice->pupil, practice->records, present, marks, count, err);
	for (size_t i = 0; !ret && i < count; i++)
		if (present[i])
			some.items[some.count++] = some.items[i];
	return ret || !some.count ? ret : make_pass(practice, &some, err);
}

static int practise(struct practice *practice, struct slice in, struct error *err)
{
	const struct pupil *pupil = practice->pupil;
	const struct stage *stage = pupil->stage;
	size_t most = stage->settings.micro_batch, inputs = most * stage->input_size;
	int ret = lot_unpack(&practice->lot, &pupil->syllabus, in, err);

	practice->records = malloc(most * coding_record_size(&pupil->split.coding) * sizeof(half));
	practice->inputs = malloc((2 * inputs + most * stage->output_size) * sizeof(float));
	if (practice->records && practice->inputs) {
		practice->gradients = practice->inputs + inputs;
		practice->features = practice->gradients + inputs;
	} else {
		ret = ret ?: error_memory(err);
	}
	keep_own(&practice->lot, pupil);
	for (size_t first = 0; !ret && first < practice->lot.count; first += most)
		ret = practise_some(practice, first, MIN(most, practice->lot.count - first), err);
	free(practice->inputs);
	free(practice->records);
	lot_release(&practice->lot);
	return ret;
}

static int check_duty(const struct pupil *pupil, enum stage_duty duty, struct error *err)
{
	if (!pupil->stage || pupil->stage->settings.duty != duty || pupil->stage->counts[0] ||
	    pupil->refill.tail)
		return error_malformed(err, "a pass is out of turn");
	return 0;
}

static int observe(struct pupil *pupil, const struct parcel *question, struct parcel *answer,
		   struct error *err)
{
	struct observations observations = { 0 };
	struct practice practice = { pupil, .observations = &observations };
	int ret = check_duty(pupil, STAGE_OBSERVES, err) ?:
		observations_init(&observations, pupil->split.coding.shape, err);

	ret = ret ?: practise(&practice, bytes_slice(&question->data), err);
	if (!ret && observations.count)
		ret = observations_pack(&answer->data, &observations, err);
	free(observations.sums);
	return ret;
}

static int learn(struct pupil *pupil, const struct parcel *question, struct parcel *answer,
		 struct error *err)
{
	uint64_t step = fields_number(question->fields, "step");
	struct slice in = bytes_slice(&question->data);
	struct practice practice = { pupil };
	int ret = check_duty(pupil, STAGE_COPIES, err);

	if (!ret && json_is_true(json_object_get(question->fields, "stepped"))) {
		if (!step || step > pupil->syllabus.steps)
			return error_malformed(err, "a step is out of turn");
		ret = courier_add(pupil->courier, &in, err) ?:
			stage_apply(pupil->stage, step - 1, err);
	}
	ret = ret			     ?:
		practise(&practice, in, err) ?:
					       courier_send(pupil->courier, &answer->data, err);
	return ret ?: parcel_add(answer, json_pack("{sf}", "loss", practice.loss), err);
}

static int take_tail(struct pupil *pupil, const struct parcel *question, struct parcel *answer,
		     struct error *err)
{
	struct tail *tail = &pupil->tail;
	int ret;

	if (pupil->refill.tail)
		return error_malformed(err, "there is a tail already");
	leave_stage(pupil);
	refill_release(&pupil->refill);
	pupil->refill = (struct refill){ pupil->share->site, pupil->share->crew, &tail->split, tail,
					 .unreadable = pupil->has_warned };
	bytes_add(&pupil->packed_tail, question->data.data, question->data.size);
	if (pupil->packed_tail.failed)
		return error_memory(err);
	ret = tail_unpack(tail, pupil->split.model, bytes_slice(&question->data), err);
	return ret ?: tail_start(tail, err);
}

struct slice pupil_tail(const struct pupil *pupil)
{
	return pupil ? bytes_slice(&pupil->packed_tail) : (struct slice){ 0 };
}

int pupil_answer(struct share *share, const struct parcel *question, struct parcel *answer,
		 struct error *err)
{
	static const struct {
		const char *kind;
		pupil_function *answer;
	} questions[] = { { "stage", take_stage }, { "records", send_records },
			  { "observe", observe },  { "learn", learn },
			  { "tail", take_tail },   { "features", send_records } };
	struct pupil *pupil = share->pupil;

	if (!strcmp(parcel_kind(question), "enrol"))
		return enrol(share, question, err);
	for (size_t i = 0; pupil && i < ARRAY_SIZE(questions); i++)
		if (!strcmp(parcel_kind(question), questions[i].kind))
			return questions[i].answer(pupil, question, answer, err);
	return stage_answer(pupil ? pupil->stage : NULL, question, answer, err);
}

int pupil_survey(struct share *share, int coding, uint32_t *cached, struct error *err)
{
	const struct model *model = share->site->labeller->model;
	int end = graph_backbone(&model->graph).end, ret = 0;

	*cached = 0;
	for (int back = 0; ret >= 0 && coding != CODING_BOTTLENECK && back < MIN(end, 32); back++) {
		struct split split = split_make(model, end - 1 - back, coding);
		struct backbone cache = { 0 };
		struct digest key;

		ret = split_key(&key, &split, err) ?:
			backbone_find(share->site->catalog, &cache, &key, err);
		if (ret > 0 && 2 * (size_t)cache.slots > share->examples.count)
			*cached |= 1U << back;
	}
	return MIN(ret, 0);
}
