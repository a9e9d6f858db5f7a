// SPDX-License-Identifier: MIT
#include "train/finetune/finetune_run.h"

#include <stdlib.h>
#include <string.h>

#define COPIED_AT_ONCE ((size_t)1 << 20)

struct stage_settings finetune_run_settings(const struct finetune_run *run, enum stage_role role)
{
	return (struct stage_settings){
		.graph = &run->split.model->graph,
		.hyperparameters = run->hyperparameters,
		.role = role,
		.compression = run->options->compression,
		.seed = run->options->seed,
		.range = split_suffix(&run->split),
		.micro_batch = run->options->layout.micro_batch,
		.slots = 1,
		.memory = recipe_memory(run->options->recipe.memory),
		.folder = catalog_folder(run->catalog),
		.pool = &run->options->pool,
	};
}

static int take_output(void *context, size_t shard, const void *value, struct error *err)
{
	const struct stage_output *output = value;
	struct stage_output *reply = context;

	if (output->count != reply->count)
		return error_malformed(err, "a stage's answer has the wrong size");
	if (output->count)
		memcpy(reply->values, output->values, output->count * sizeof(float));
	reply->loss = output->loss;
	return 0;
}

int finetune_run_call(struct finetune_run *run, size_t holder, const struct shard_op *op,
		      const void *request, struct stage_output *reply, struct error *err)
{
	struct training_session own = { .count = 1, .local = &run->solver };
	struct shard_call call = {
		.op = op,
		.request = request,
		.most = reply ? reply->count * sizeof(float) : 0,
		.take = reply ? take_output : NULL,
		.context = reply,
		.in_any_order = true,
	};

	if (holder == THE_SOLVER)
		return session_call(&own, &call, err);
	if (holder == EVERY_SHARD)
		return session_call(run->session, &call, err);
	return session_call_one(run->session, holder, &call, err);
}

int finetune_run_add_stage(struct finetune_run *run, size_t holder, struct stage_settings settings,
			   struct error *err)
{
	struct placed_stage *stage = &run->stages[run->stage_count++];
	struct stage_request request = {
		.role = settings.role,
		.first = settings.range.first,
		.end = settings.range.end,
		.micro_batch = settings.micro_batch,
		.slots = settings.slots,
		.compression = settings.compression,
	};

	settings.follows_another = settings.range.first > run->split.block;
	stage->holder = holder;
	stage->first = settings.follows_another ? run->size : 0;
	stage->size = stage_size(&settings);
	stage->settings = settings;
	run->size = stage->first + stage->size;
	if (holder == THE_SOLVER)
		return stage_create(&run->solver.stage, &settings, err);
	return finetune_run_call(run, holder, &create_stage_op, &request, NULL, err);
}

void finetune_run_drop_stages(struct finetune_run *run)
{
	stage_destroy(run->solver.stage);
	pool_release(&run->solver.result_memory);
	bytes_release(&run->solver.packed);
	run->solver.stage = NULL;
	run->stage_count = 0;
}

/* Where every shard has a replica, all are written, and the solver's own is read. */
int finetune_run_copy(struct finetune_run *run, const struct shard_op *op, int array, size_t first,
		      float *values, size_t count, struct error *err)
{
	bool reads = op == &stage_read_op;
	int ret = 0;

	for (int i = 0; i < run->stage_count; i++) {
		const struct placed_stage *stage = &run->stages[i];
		size_t end = MIN(first + count, stage->first + stage->size);

		if (reads && stage->holder == EVERY_SHARD)
			continue;
		for (size_t at = MAX(first, stage->first); !ret && at < end; at += COPIED_AT_ONCE) {
			struct stage_output reply = { .values = values + (at - first),
						      .count = MIN(end - at, COPIED_AT_ONCE) };
			struct stage_values part = { .array = array,
						     .first = at - stage->first,
						     .count = reply.count,
						     .values = reply.values };

			ret = finetune_run_call(run, stage->holder, op, &part,
						reads ? &reply : NULL, err);
		}
	}
	return ret;
}

/* One request of a fetch. */
struct record_request {
	struct record_fetch *fetch;
	const size_t *indices;
	struct hash_list wanted;
	half *records; /* room for all */
};

static int take_records(void *context, size_t shard, const void *value, struct error *err)
{
	const struct record_request *request = context;
	struct record_fetch *fetch = request->fetch;
	const struct record_list *list = value;
	const half *record = request->records;
	struct slice packed = list->packed;
	size_t found = 0;
	int ret = 0;

	if (list->present.size != request->wanted.count)
		return error_malformed(err, "the records are not those that were asked for");
	for (size_t i = 0; i < list->present.size; i++)
		found += !!list->present.data[i];
	fetch->bytes += packed.size;
	if (found)
		ret = coding_unpack_records(&packed, fetch->coding, request->records, found, err);
	for (size_t i = 0; !ret && i < list->present.size; i++) {
		if (!list->present.data[i])
			continue;
		ret = fetch->keep(fetch->context, request->indices[i], record, err);
		record += coding_record_size(fetch->coding);
	}
	return ret;
}

int finetune_run_fetch(const struct finetune_run *run, struct record_fetch *fetch,
		       const size_t *indices, size_t count, struct error *err)
{
	size_t size = coding_record_size(fetch->coding), most = MIN(records_at_once(size), count);
	uint64_t hashes[HASH_LIMIT];
	struct record_request request = {
		.fetch = fetch,
		.wanted.hashes = hashes,
		.records = malloc(most * size * sizeof(half) + 1),
	};
	struct shard_call call = {
		.op = &read_records_op,
		.request = &request.wanted,
		.most = most * (size * sizeof(half) + 1),
		.take = take_records,
		.context = &request,
		.in_any_order = true,
	};
	int ret = request.records ? 0 : error_memory(err);

	for (size_t first = 0; !ret && first < count; first += most) {
		request.indices = indices + first;
		request.wanted.count = MIN(count - first, most);
		for (size_t i = 0; i < request.wanted.count; i++)
			hashes[i] = run->examples->items[request.indices[i]].hash;
		ret = session_call(run->session, &call, err);
	}
	free(request.records);
	return ret;
}
