// SPDX-License-Identifier: MIT
#include "train/finetune/finetune_worker.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "ingest/fill_activation_caches.h"
#include "train/finetune/bottleneck.h"
#include "train/finetune/messages.h"

#define OBSERVATION_LIMIT 65536

struct entry {
	uint64_t hash;
	int64_t content;
};

struct finetune_worker {
	struct entry *entries; /* one for each of the shard's examples, in order of hash */
	struct hyperparameters hyperparameters;
	size_t memory;
	struct split split;
	struct cache_fill fill;
	bool has_warned;

	struct bytes packed_suffix;
	struct tuned_suffix suffix;
};

static const struct struct_field start_fields[] = {
	FIELD_STRUCT(struct finetune_start, hyperparameters, &hyperparameters_type),
	FIELD_INT(struct finetune_start, memory, 0, INT64_MAX),
	FIELD_BYTES(struct finetune_start, split),
};
static const struct struct_type start_type = STRUCT_TYPE(struct finetune_start, start_fields);

static const struct struct_field stage_fields[] = {
	FIELD_INT(struct stage_request, role, 0, STAGE_ROLE_COUNT - 1),
	FIELD_INT(struct stage_request, first, 0, INT32_MAX),
	FIELD_INT(struct stage_request, end, 0, INT32_MAX),
	FIELD_INT(struct stage_request, micro_batch, 1, BATCH_LIMIT),
	FIELD_INT(struct stage_request, slots, 1, BATCH_LIMIT),
	FIELD_INT(struct stage_request, compression, 0, COMPRESSION_COUNT - 1),
};
static const struct struct_type stage_type = STRUCT_TYPE(struct stage_request, stage_fields);

static const struct struct_field record_fields[] = {
	FIELD_BYTES(struct record_list, present),
	FIELD_BYTES(struct record_list, packed),
};
static const struct struct_type records_type = STRUCT_TYPE(struct record_list, record_fields);

static const struct struct_field observation_fields[] = {
	FIELD_INT(struct packed_observations, count, 0, OBSERVATION_LIMIT),
	FIELD_BYTES(struct packed_observations, sums),
};
static const struct struct_type observations_type =
	STRUCT_TYPE(struct packed_observations, observation_fields);

static const struct struct_field step_fields[] = {
	FIELD_COUNT(struct replica_step, step),
	FIELD_BYTES(struct replica_step, last_sum),
	FIELD_STRUCT(struct replica_step, minibatch, &minibatch_type),
};
static const struct struct_type step_type = STRUCT_TYPE(struct replica_step, step_fields);

static const struct struct_field gradient_fields[] = {
	FIELD_BYTES(struct replica_gradients, compressed),
	FIELD_FLOAT(struct replica_gradients, loss, -INFINITY, INFINITY),
};
static const struct struct_type gradients_type =
	STRUCT_TYPE(struct replica_gradients, gradient_fields);

void finetune_worker_release(struct shard *shard)
{
	struct finetune_worker *worker = shard->finetune_worker;

	if (!worker)
		return;
	stage_destroy(shard->stage);
	shard->stage = NULL;
	cache_fill_release(&worker->fill);
	suffix_release(&worker->suffix);
	bytes_release(&worker->packed_suffix);
	split_release(&worker->split);
	free(worker->entries);
	free(worker);
	shard->finetune_worker = NULL;
}

static int start(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct finetune_start *given = request;
	const struct examples *examples = &shard->examples;
	struct slice split = given->split;
	struct finetune_worker *worker;

	if (!shard->ctx->labeller)
		return error_malformed(err, "the recipe makes no sense");
	finetune_worker_release(shard);
	shard->finetune_worker = worker = calloc(1, sizeof(*worker));
	if (!worker)
		return error_memory(err);
	worker->hyperparameters = given->hyperparameters;
	worker->memory = recipe_memory(given->memory);
	worker->fill = (struct cache_fill){ .ctx = shard->ctx,
					    .pool = shard->pool,
					    .split = &worker->split };
	worker->entries = calloc(examples->count + 1, sizeof(*worker->entries));
	if (!worker->entries)
		return error_memory(err);
	for (size_t i = 0; i < examples->count; i++) {
		worker->entries[i].hash = examples->items[i].hash;
		worker->entries[i].content = examples->items[i].content;
	}
	qsort(worker->entries, examples->count, sizeof(*worker->entries), compare_hashes);
	return split_unpack(&worker->split, shard->ctx->labeller->model, &split, err);
}

const struct shard_op finetune_start_op = {
	.name = "finetune_start", .request = &start_type, .run = start, .state = SHARD_DELIVERED
};

static int create_stage(struct shard *shard, const void *request, void *result, struct error *err)
{
	struct finetune_worker *worker = shard->finetune_worker;
	const struct stage_request *given = request;
	struct stage_settings settings;
	struct block_range suffix;
	bool is_whole;

	if (!worker)
		return error_malformed(err, "the request is out of turn");
	suffix = split_suffix(&worker->split);
	is_whole = given->first == suffix.first && given->end == suffix.end;
	settings = (struct stage_settings){
		.graph = &worker->split.model->graph,
		.hyperparameters = worker->hyperparameters,
		.role = given->role,
		.compression = given->compression,
		/* The lowest hash differs from shard to shard, and not from run to run. */
		.seed = worker->entries->hash,
		.range = { .first = given->first, .end = given->end },
		.follows_another = given->first > suffix.first,
		.micro_batch = given->micro_batch,
		.slots = given->slots,
		.memory = worker->memory,
		.folder = catalog_folder(shard->ctx->catalog),
		.pool = shard->pool,
	};
	if (given->first < suffix.first || given->end <= given->first || given->end > suffix.end ||
	    given->slots > BATCH_LIMIT / given->micro_batch + 1 || !stage_size(&settings) ||
	    given->role == STAGE_REDUCER || (given->role != STAGE_TRAINER && !is_whole))
		return error_malformed(err, "the stage makes no sense");
	stage_destroy(shard->stage);
	return stage_create(&shard->stage, &settings, err);
}

const struct shard_op create_stage_op = { .name = "create_stage",
					  .request = &stage_type,
					  .run = create_stage,
					  .state = SHARD_DELIVERED };

static const struct entry *find_entry(const struct shard *shard, uint64_t hash)
{
	return bsearch(&hash, shard->finetune_worker->entries, shard->examples.count,
		       sizeof(struct entry), compare_hashes);
}

/* Unless @lacking is NULL, it gets the contents of this shard that the cache lacks. */
static int read_cache(struct shard *shard, half *records, bool *present, int64_t *lacking,
		      const uint64_t *hashes, size_t count, struct error *err)
{
	const struct cache_fill *fill = &shard->finetune_worker->fill;
	const struct backbone *cache = fill->suffix ? &fill->features : &fill->activations;
	struct catalog *catalog = shard->ctx->catalog;
	int ret = catalog_begin_read(catalog, err), done = 0;

	for (size_t i = 0; ret >= 0 && i < count; i++) {
		const struct entry *entry = find_entry(shard, hashes[i]);
		const half *record;

		ret = entry ? cache_read(catalog, cache, entry->content, &record, err) : 0;
		present[i] = ret > 0;
		if (present[i] && records)
			memcpy(records + done++ * cache->feature_count, record,
			       cache->feature_count * sizeof(*record));
		else if (!present[i] && entry && lacking)
			*lacking++ = entry->content;
	}
	return catalog_end(catalog, MIN(ret, 0), err);
}

int finetune_worker_read(struct shard *shard, half *records, bool *present, const uint64_t *hashes,
			 size_t count, struct error *err)
{
	struct finetune_worker *worker = shard->finetune_worker;
	struct cache_fill *fill = &worker->fill;
	int64_t *lacking = calloc(count + 1, sizeof(*lacking));
	size_t lacking_count = 0;
	int ret;

	if (!lacking)
		return error_memory(err);
	ret = read_cache(shard, records, present, lacking, hashes, count, err);
	while (!ret && lacking[lacking_count])
		lacking_count++;
	if (lacking_count)
		ret = cache_fill_run(fill, lacking, lacking_count, err);
	if (lacking_count && !ret)
		ret = read_cache(shard, records, present, NULL, hashes, count, err);
	free(lacking);

	if (fill->unreadable && !worker->has_warned)
		log_warning("photos that cannot be read are left out; one of them: %s",
			    fill->problem.message);
	worker->has_warned = fill->unreadable;
	shard->computed += fill->computed;
	shard->bytes_read += fill->bytes_read;
	fill->computed = fill->bytes_read = 0;
	return ret;
}

static int read_records(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct finetune_worker *worker = shard->finetune_worker;
	const struct hash_list *wanted = request;
	struct record_list *list = result;
	struct coding coding;
	size_t found = 0;
	half *records;
	bool *present;
	int ret;

	if (!worker)
		return error_malformed(err, "the request is out of turn");
	coding = worker->fill.suffix ? features_coding(shard->backbone->feature_count) :
				       worker->split.coding;
	if (!wanted->count || wanted->count > records_at_once(coding_record_size(&coding)))
		return error_malformed(err, "too many records are asked for");
	present = pool_calloc(&shard->result_memory, wanted->count, sizeof(*present));
	records = malloc(wanted->count * coding_record_size(&coding) * sizeof(*records));
	if (present && records)
		ret = finetune_worker_read(shard, records, present, wanted->hashes, wanted->count,
					   err);
	else
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < wanted->count; i++)
		found += present[i];
	if (found)
		ret = coding_pack_records(&shard->packed, &coding, records, found, err);
	list->present = (struct slice){ .data = (uint8_t *)present, .size = wanted->count };
	list->packed = bytes_slice(&shard->packed);
	free(records);
	return ret;
}

const struct shard_op read_records_op = {
	.name = "read_records",
	.request = &hash_list_type,
	.result = &records_type,
	.run = read_records,
	.state = SHARD_DELIVERED,
};

/* One micro-batch of this shard's own examples, with room for its pass. */
struct micro_batch {
	struct minibatch_item *items;
	size_t count;
	uint64_t *hashes;
	bool *present;
	half *records;
	float *inputs, *input_gradients, *features;
};

/* Go forward through the whole stage and back, leaving out the examples that have no record. */
static int run_pass(struct shard *shard, const struct micro_batch *pass,
		    struct observations *observations, double *loss, struct error *err)
{
	const struct coding *coding = &shard->finetune_worker->split.coding;
	struct minibatch kept = { .items = pass->items };
	struct stage *stage = shard->stage;
	size_t size = stage->input_size;
	int ret = finetune_worker_read(shard, pass->records, pass->present, pass->hashes,
				       pass->count, err);

	for (size_t i = 0; !ret && i < pass->count; i++) {
		if (!pass->present[i])
			continue;
		ret = coding_decode(coding, pass->inputs + kept.count * size,
				    pass->records + kept.count * coding_record_size(coding), err);
		pass->items[kept.count++] = pass->items[i];
	}
	if (ret || !kept.count)
		return ret;
	ret = stage_forward(stage, 0, pass->features, pass->inputs, (int)kept.count, err);
	if (ret)
		return ret;
	ret = stage_score(stage, pass->features, kept, loss, err);
	if (ret)
		return ret;
	ret = stage_backward(stage, 0, observations ? pass->input_gradients : NULL, pass->features,
			     err);
	for (size_t i = 0; !ret && observations && i < kept.count; i++)
		ret = observations_add(observations, pass->inputs + i * size,
				       pass->input_gradients + i * size, err);
	return ret;
}

/* Run those of @minibatch's examples that this shard has. @observations may be NULL. */
static int run_own_examples(struct shard *shard, struct minibatch minibatch,
			    struct observations *observations, double *loss, struct error *err)
{
	size_t record_size = coding_record_size(&shard->finetune_worker->split.coding);
	const struct stage *stage = shard->stage;
	size_t most = stage->settings.micro_batch;
	struct memory_pool memory = { 0 };
	struct micro_batch pass = {
		.items = pool_calloc(&memory, most, sizeof(*pass.items)),
		.hashes = pool_calloc(&memory, most, sizeof(*pass.hashes)),
		.present = pool_calloc(&memory, most, sizeof(*pass.present)),
		.records = pool_calloc(&memory, most * record_size, sizeof(half)),
		.inputs = pool_calloc(&memory, most * stage->input_size, sizeof(float)),
		.features = pool_calloc(&memory, most * stage->output_size, sizeof(float)),
	};
	int ret;

	if (observations)
		pass.input_gradients =
			pool_calloc(&memory, most * stage->input_size, sizeof(float));
	ret = memory.failed ? error_memory(err) : 0;
	for (size_t i = 0; !ret && i < minibatch.count; i++) {
		if (find_entry(shard, minibatch.items[i].hash)) {
			pass.hashes[pass.count] = minibatch.items[i].hash;
			pass.items[pass.count++] = minibatch.items[i];
		}
		if (pass.count == most || (pass.count && i + 1 == minibatch.count)) {
			ret = run_pass(shard, &pass, observations, loss, err);
			pass.count = 0;
		}
	}
	pool_release(&memory);
	return ret;
}

static bool is_ready(const struct shard *shard, enum stage_role role)
{
	return shard->stage && shard->stage->settings.role == role && !shard->stage->counts[0] &&
		!shard->finetune_worker->fill.suffix;
}

static int observe(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct minibatch *minibatch = request;
	struct packed_observations *packed = result;
	struct observations observations;
	double loss = 0;
	int ret;

	if (!is_ready(shard, STAGE_OBSERVER))
		return error_malformed(err, "a pass is out of turn");
	ret = observations_init(&observations, shard->finetune_worker->split.coding.shape, err);
	if (ret)
		return ret;
	ret = run_own_examples(shard, *minibatch, &observations, &loss, err);
	if (!ret && observations.count)
		ret = observations_pack(&shard->packed, &observations, err);
	packed->count = observations.count;
	packed->sums = bytes_slice(&shard->packed);
	free(observations.sums);
	return ret;
}

const struct shard_op observe_op = {
	.name = "observe",
	.request = &minibatch_type,
	.result = &observations_type,
	.run = observe,
	.state = SHARD_DELIVERED,
};

static int replica_step(struct shard *shard, const void *request, void *result, struct error *err)
{
	struct finetune_worker *worker = shard->finetune_worker;
	struct replica_gradients *gradients = result;
	const struct replica_step *given = request;
	int ret;

	if (!is_ready(shard, STAGE_REPLICA) || given->step >= worker->hyperparameters.steps ||
	    (given->last_sum.size && !given->step))
		return error_malformed(err, "a step is out of turn");
	if (given->last_sum.size) {
		ret = stage_add_gradients(shard->stage, given->last_sum, err);
		if (!ret)
			ret = stage_apply(shard->stage, given->step - 1, err);
		if (ret)
			return ret;
	}
	ret = run_own_examples(shard, given->minibatch, NULL, &gradients->loss, err);
	if (ret)
		return ret;
	ret = stage_send_gradients(shard->stage, &shard->packed, err);
	gradients->compressed = bytes_slice(&shard->packed);
	return ret;
}

const struct shard_op replica_step_op = {
	.name = "replica_step",
	.request = &step_type,
	.result = &gradients_type,
	.run = replica_step,
	.state = SHARD_DELIVERED,
};

static int load_suffix(struct shard *shard, const void *request, void *result, struct error *err)
{
	struct finetune_worker *worker = shard->finetune_worker;
	struct slice packed = ((const struct packed *)request)->bytes;
	int ret;

	if (!worker || worker->fill.suffix)
		return error_malformed(err, "the request is out of turn");
	stage_destroy(shard->stage);
	shard->stage = NULL;
	cache_fill_release(&worker->fill);
	worker->fill = (struct cache_fill){
		.ctx = shard->ctx,
		.pool = shard->pool,
		.split = &worker->suffix.split,
		.suffix = &worker->suffix,
		.unreadable = worker->has_warned,
	};
	bytes_add(&worker->packed_suffix, packed.data, packed.size);
	if (worker->packed_suffix.failed)
		return error_memory(err);
	ret = suffix_unpack(&worker->suffix, worker->split.model,
			    bytes_slice(&worker->packed_suffix), err);
	if (ret)
		return ret;
	return suffix_start(&worker->suffix, err);
}

const struct shard_op load_suffix_op = {
	.name = "load_suffix", .request = &packed_type, .run = load_suffix, .state = SHARD_DELIVERED
};

struct slice finetune_worker_suffix(const struct finetune_worker *worker)
{
	return worker ? bytes_slice(&worker->packed_suffix) : (struct slice){ 0 };
}
