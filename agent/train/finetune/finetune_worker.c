// SPDX-License-Identifier: MIT
#include "train/finetune/finetune_worker.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "ingest/cache_fill.h"
#include "train/finetune/bottleneck.h"
#include "train/finetune/gradient_codec.h"
#include "train/finetune/minibatch.h"
#include "train/data/example_codec.h"

struct entry {
	uint64_t hash;
	int64_t content;
};

struct finetune_worker {
	struct shard *shard;
	struct entry *entries; /* by mark */
	struct hyperparameters hyperparameters;
	size_t memory;
	struct split split;
	struct cache_fill refill;
	bool has_warned;

	struct stage *stage;
	struct gradient_codec *gradient_codec;

	struct bytes packed_suffix;
	struct tuned_suffix suffix;
};

typedef int finetune_worker_function(struct finetune_worker *finetune_worker,
				     const struct message *question, struct message *answer,
				     struct error *err);

static void leave_stage(struct finetune_worker *finetune_worker)
{
	gradient_codec_destroy(finetune_worker->gradient_codec);
	stage_destroy(finetune_worker->stage);
	finetune_worker->gradient_codec = NULL;
	finetune_worker->stage = NULL;
}

void finetune_worker_destroy(struct finetune_worker *finetune_worker)
{
	if (!finetune_worker)
		return;
	leave_stage(finetune_worker);
	cache_fill_release(&finetune_worker->refill);
	suffix_release(&finetune_worker->suffix);
	bytes_release(&finetune_worker->packed_suffix);
	split_release(&finetune_worker->split);
	free(finetune_worker->entries);
	free(finetune_worker);
}

static int enrol(struct shard *shard, const struct message *question, struct error *err)
{
	const struct examples *examples = &shard->examples;
	struct slice in = bytes_slice(&question->data);
	struct finetune_worker *finetune_worker;

	finetune_worker_destroy(shard->finetune_worker);
	shard->finetune_worker = finetune_worker = calloc(1, sizeof(*finetune_worker));
	if (!finetune_worker)
		return error_memory(err);
	finetune_worker->shard = shard;
	finetune_worker->memory = recipe_memory(fields_number(question->fields, "memory"));
	finetune_worker->refill = (struct cache_fill){ .ctx = shard->ctx,
						       .pool = shard->pool,
						       .split = &finetune_worker->split };
	finetune_worker->entries = calloc(examples->count + 1, sizeof(*finetune_worker->entries));
	if (!finetune_worker->entries)
		return error_memory(err);
	for (size_t i = 0; i < examples->count; i++)
		finetune_worker->entries[i] =
			(struct entry){ .hash = examples->items[i].hash,
					.content = examples->items[i].content };
	qsort(finetune_worker->entries, examples->count, sizeof(*finetune_worker->entries),
	      compare_hashes);

	if (!shard->ctx->labeller ||
	    !slice_take(&in, &finetune_worker->hyperparameters,
			sizeof(finetune_worker->hyperparameters)) ||
	    !hyperparameters_is_sound(&finetune_worker->hyperparameters))
		return error_malformed(err, "the recipe makes no sense");
	return split_unpack(&finetune_worker->split, shard->ctx->labeller->model, &in, err);
}

static bool may_hold(const struct finetune_worker *finetune_worker,
		     const struct stage_settings *settings)
{
	struct block_range range = settings->range, whole = split_suffix(&finetune_worker->split);

	if (range.first < whole.first || range.end <= range.first || range.end > whole.end ||
	    settings->micro_batch < 1 || settings->micro_batch > BATCH_LIMIT ||
	    settings->slots < 1 || settings->slots > BATCH_LIMIT / settings->micro_batch + 1 ||
	    !stage_size(settings))
		return false;
	return settings->duty == STAGE_LEARNS ||
		((settings->duty == STAGE_COPIES || settings->duty == STAGE_OBSERVES) &&
		 range.first == whole.first && range.end == whole.end);
}

static int take_stage(struct finetune_worker *finetune_worker, const struct message *question,
		      struct message *answer, struct error *err)
{
	struct stage_settings settings = { .graph = &finetune_worker->split.model->graph,
					   .hyperparameters = finetune_worker->hyperparameters,
					   .memory = finetune_worker->memory,
					   .folder = catalog_folder(
						   finetune_worker->shard->ctx->catalog),
					   .pool = finetune_worker->shard->pool };
	unsigned int compression;
	int ret = fields_unpack(question->fields, err, "{si si si si si si}", "duty",
				&settings.duty, "first", &settings.range.first, "end",
				&settings.range.end, "micro_batch", &settings.micro_batch, "slots",
				&settings.slots, "compression", &compression);

	if (ret || compression >= COMPRESSION_COUNT || !may_hold(finetune_worker, &settings))
		return error_malformed(err, "the stage makes no sense");
	settings.follows_another = settings.range.first > finetune_worker->split.block;
	leave_stage(finetune_worker);
	ret = stage_create(&finetune_worker->stage, &settings, err);
	if (ret || settings.duty != STAGE_COPIES)
		return ret;
	return gradient_codec_create(&finetune_worker->gradient_codec, finetune_worker->stage,
				     compression, finetune_worker->entries->hash, err);
}

/* Unless @contents is NULL, it gets those of this share that the cache lacks. */
static int visit_cache(struct finetune_worker *finetune_worker, half *records, bool *present,
		       int64_t *contents, const uint64_t *marks, size_t count, struct error *err)
{
	const struct cache_fill *refill = &finetune_worker->refill;
	const struct backbone *cache = refill->suffix ? &refill->features : &refill->activations;
	struct catalog *catalog = finetune_worker->shard->ctx->catalog;
	int ret = catalog_begin_read(catalog, err), done = 0;

	for (size_t i = 0; ret >= 0 && i < count; i++) {
		const struct entry *entry = bsearch(&marks[i], finetune_worker->entries,
						    finetune_worker->shard->examples.count,
						    sizeof(*entry), compare_hashes);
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

int finetune_worker_read(struct finetune_worker *finetune_worker, half *records, bool *present,
			 const uint64_t *marks, size_t count, struct error *err)
{
	int64_t *lacking = calloc(count + 1, sizeof(*lacking));
	int ret = lacking ?
		visit_cache(finetune_worker, records, present, lacking, marks, count, err) :
		error_memory(err);
	size_t lacked = 0;

	while (!ret && lacking[lacked])
		lacked++;
	if (lacked) {
		ret = cache_fill_run(&finetune_worker->refill, lacking, lacked, err);
		if (!ret)
			ret = visit_cache(finetune_worker, records, present, NULL, marks, count,
					  err);
	}
	if (finetune_worker->refill.unreadable && !finetune_worker->has_warned)
		log_warning("photos that cannot be read are left out; one of them: %s",
			    finetune_worker->refill.problem.message);
	finetune_worker->has_warned = finetune_worker->refill.unreadable;
	finetune_worker->shard->computed += finetune_worker->refill.computed;
	finetune_worker->shard->bytes_read += finetune_worker->refill.bytes_read;
	finetune_worker->refill.computed = finetune_worker->refill.bytes_read = 0;
	free(lacking);
	return ret;
}

static int send_records(struct finetune_worker *finetune_worker, const struct message *question,
			struct message *answer, struct error *err)
{
	struct coding features = {
		.kind = CODING_FP16,
		.shape = { .height = 1,
			   .width = 1,
			   .channels = (int)finetune_worker->shard->backbone->feature_count }
	};
	const struct coding *coding =
		finetune_worker->refill.suffix ? &features : &finetune_worker->split.coding;
	size_t count = question->data.size / sizeof(uint64_t), size = coding_record_size(coding);
	size_t found = 0;
	half *records;
	bool *present;
	int ret;

	if (!count || count > finetune_worker_marks_at_once(size) ||
	    !strcmp(message_kind(question), "features") != !!finetune_worker->refill.suffix)
		return error_malformed(err, "too many records are asked for, or out of turn");
	present = bytes_extend(&answer->data, count);
	records = malloc(count * size * sizeof(*records));
	ret = present && records ?
		finetune_worker_read(finetune_worker, records, present,
				     (const uint64_t *)question->data.data, count, err) :
		error_memory(err);
	for (size_t i = 0; !ret && i < count; i++)
		found += present[i];
	if (found)
		ret = coding_pack_records(&answer->data, coding, records, found, err);
	free(records);
	return ret;
}

/*
 * A pass through the whole stage and back, for each micro-batch of a minibatch's examples that are
 * here.
 */
struct practice {
	struct finetune_worker *finetune_worker;
	struct examples minibatch;
	struct observations *observations; /* or NULL */
	double loss;
	half *records;
	float *inputs, *gradients, *features;
};

static int make_pass(struct practice *practice, const struct examples *some, struct error *err)
{
	const struct coding *coding = &practice->finetune_worker->split.coding;
	struct stage *stage = practice->finetune_worker->stage;
	size_t size = stage->input_size;
	int ret = 0;

	for (size_t i = 0; !ret && i < some->count; i++)
		ret = coding_decode(coding, practice->inputs + i * size,
				    practice->records + i * coding_record_size(coding), err);
	if (!ret)
		ret = stage_forward(stage, 0, practice->features, practice->inputs,
				    (int)some->count, err);
	if (!ret)
		ret = stage_score(stage, practice->features, some, &practice->loss, err);
	if (!ret)
		ret = stage_backward(stage, 0, practice->observations ? practice->gradients : NULL,
				     practice->features, err);
	for (size_t i = 0; !ret && practice->observations && i < some->count; i++)
		ret = observations_add(practice->observations, practice->inputs + i * size,
				       practice->gradients + i * size, err);
	return ret;
}

static void keep_own(struct examples *minibatch, const struct finetune_worker *finetune_worker)
{
	size_t count = minibatch->count;

	minibatch->count = 0;
	for (size_t i = 0; i < count; i++)
		if (bsearch(&minibatch->items[i].hash, finetune_worker->entries,
			    finetune_worker->shard->examples.count,
			    sizeof(*finetune_worker->entries), compare_hashes))
			minibatch->items[minibatch->count++] = minibatch->items[i];
}

static int practise_some(struct practice *practice, size_t first, size_t count, struct error *err)
{
	struct examples some = practice->minibatch;
	uint64_t marks[BATCH_LIMIT] = { 0 };
	bool present[BATCH_LIMIT];
	int ret;

	some.items += first;
	some.count = 0;
	for (size_t i = 0; i < count; i++)
		marks[i] = some.items[i].hash;
	ret = finetune_worker_read(practice->finetune_worker, practice->records, present, marks,
				   count, err);
	for (size_t i = 0; !ret && i < count; i++)
		if (present[i])
			some.items[some.count++] = some.items[i];
	return ret || !some.count ? ret : make_pass(practice, &some, err);
}

static int practise(struct practice *practice, struct slice in, struct error *err)
{
	const struct finetune_worker *finetune_worker = practice->finetune_worker;
	const struct stage *stage = finetune_worker->stage;
	size_t most = stage->settings.micro_batch, inputs = most * stage->input_size;
	int ret =
		minibatch_unpack(&practice->minibatch, &finetune_worker->hyperparameters, in, err);

	practice->records =
		malloc(most * coding_record_size(&finetune_worker->split.coding) * sizeof(half));
	practice->inputs = malloc((2 * inputs + most * stage->output_size) * sizeof(float));
	if (practice->records && practice->inputs) {
		practice->gradients = practice->inputs + inputs;
		practice->features = practice->gradients + inputs;
	} else {
		if (!ret)
			ret = error_memory(err);
	}
	keep_own(&practice->minibatch, finetune_worker);
	for (size_t first = 0; !ret && first < practice->minibatch.count; first += most)
		ret = practise_some(practice, first, MIN(most, practice->minibatch.count - first),
				    err);
	free(practice->inputs);
	free(practice->records);
	minibatch_release(&practice->minibatch);
	return ret;
}

static int check_duty(const struct finetune_worker *finetune_worker, enum stage_duty duty,
		      struct error *err)
{
	if (!finetune_worker->stage || finetune_worker->stage->settings.duty != duty ||
	    finetune_worker->stage->counts[0] || finetune_worker->refill.suffix)
		return error_malformed(err, "a pass is out of turn");
	return 0;
}

static int observe(struct finetune_worker *finetune_worker, const struct message *question,
		   struct message *answer, struct error *err)
{
	struct observations observations = { 0 };
	struct practice practice = { .finetune_worker = finetune_worker,
				     .observations = &observations };
	int ret = check_duty(finetune_worker, STAGE_OBSERVES, err);

	if (!ret)
		ret = observations_init(&observations, finetune_worker->split.coding.shape, err);
	if (!ret)
		ret = practise(&practice, bytes_slice(&question->data), err);
	if (!ret && observations.count)
		ret = observations_pack(&answer->data, &observations, err);
	free(observations.sums);
	return ret;
}

static int learn(struct finetune_worker *finetune_worker, const struct message *question,
		 struct message *answer, struct error *err)
{
	uint64_t step = fields_number(question->fields, "step");
	struct slice in = bytes_slice(&question->data);
	struct practice practice = { .finetune_worker = finetune_worker };
	int ret = check_duty(finetune_worker, STAGE_COPIES, err);

	if (!ret && json_is_true(json_object_get(question->fields, "stepped"))) {
		if (!step || step > finetune_worker->hyperparameters.steps)
			return error_malformed(err, "a step is out of turn");
		ret = gradient_codec_add(finetune_worker->gradient_codec, &in, err);
		if (!ret)
			ret = stage_apply(finetune_worker->stage, step - 1, err);
	}
	if (!ret)
		ret = practise(&practice, in, err);
	if (!ret)
		ret = gradient_codec_send(finetune_worker->gradient_codec, &answer->data, err);
	if (ret)
		return ret;
	return message_add(answer, json_pack("{sf}", "loss", practice.loss), err);
}

static int take_suffix(struct finetune_worker *finetune_worker, const struct message *question,
		       struct message *answer, struct error *err)
{
	struct tuned_suffix *suffix = &finetune_worker->suffix;
	int ret;

	if (finetune_worker->refill.suffix)
		return error_malformed(err, "there is a tail already");
	leave_stage(finetune_worker);
	cache_fill_release(&finetune_worker->refill);
	finetune_worker->refill = (struct cache_fill){ .ctx = finetune_worker->shard->ctx,
						       .pool = finetune_worker->shard->pool,
						       .split = &suffix->split,
						       .suffix = suffix,
						       .unreadable = finetune_worker->has_warned };
	bytes_add(&finetune_worker->packed_suffix, question->data.data, question->data.size);
	if (finetune_worker->packed_suffix.failed)
		return error_memory(err);
	ret = suffix_unpack(suffix, finetune_worker->split.model, bytes_slice(&question->data),
			    err);
	if (ret)
		return ret;
	return suffix_start(suffix, err);
}

struct slice finetune_worker_suffix(const struct finetune_worker *finetune_worker)
{
	return finetune_worker ? bytes_slice(&finetune_worker->packed_suffix) : (struct slice){ 0 };
}

int finetune_worker_answer(struct shard *shard, const struct message *question,
			   struct message *answer, struct error *err)
{
	static const struct {
		const char *kind;
		finetune_worker_function *answer;
	} questions[] = { { "stage", take_stage }, { "records", send_records },
			  { "observe", observe },  { "learn", learn },
			  { "tail", take_suffix }, { "features", send_records } };
	struct finetune_worker *finetune_worker = shard->finetune_worker;

	if (!strcmp(message_kind(question), "enrol"))
		return enrol(shard, question, err);
	for (size_t i = 0; finetune_worker && i < ARRAY_SIZE(questions); i++)
		if (!strcmp(message_kind(question), questions[i].kind))
			return questions[i].answer(finetune_worker, question, answer, err);
	return stage_answer(finetune_worker ? finetune_worker->stage : NULL, question, answer, err);
}

int finetune_worker_survey(struct shard *shard, int coding, uint32_t *cached, struct error *err)
{
	const struct model *model = shard->ctx->labeller->model;
	int end = graph_backbone(&model->graph).end, ret = 0;

	*cached = 0;
	for (int back = 0; ret >= 0 && coding != CODING_BOTTLENECK && back < MIN(end, 32); back++) {
		struct split split = split_make(model, end - 1 - back, coding);
		struct backbone cache = { 0 };
		struct digest key;

		ret = split_key(&key, &split, err);
		if (!ret)
			ret = backbone_find(shard->ctx->catalog, &cache, &key, err);
		if (ret > 0 && 2 * (size_t)cache.slots > shard->examples.count)
			*cached |= 1U << back;
	}
	return MIN(ret, 0);
}
