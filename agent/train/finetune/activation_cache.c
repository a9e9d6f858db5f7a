// SPDX-License-Identifier: MIT
#include "train/finetune/activation_cache.h"

#include <unistd.h>

#include "base/file.h"
#include "base/queue.h"
#include "base/thread.h"
#include "train/finetune/finetune_worker.h"

/* From each shard: enough to even out their work, and so few that the first step starts soon. */
#define FETCHED_AT_ONCE 32

enum record_state {
	UNASKED,
	ABSENT,
	PRESENT
};

struct activation_cache {
	struct finetune_run *run;
	struct shard *local; /* or NULL, and then the records are in @file */
	size_t record_bytes;
	half *record; /* that is being decoded */
	int file;

	/* Only the fetcher uses these, but for the states of steps that it has announced. */
	uint8_t *states; /* by example */
	struct batches batches;
	uint64_t next; /* the first step that has not been fetched for */
	size_t *wanted, enough;
	uint64_t *hashes; /* of the wanted, for a local shard */
	bool *present; /* likewise */
	struct record_fetch fetch;

	struct thread fetcher;
	struct queue *announced; /* an item for each step; NULL if there is no fetcher thread */
	int status;
	struct error problem;
};

static int keep(void *context, size_t index, const half *record, struct error *err)
{
	struct activation_cache *cache = context;
	int ret = file_write_at(cache->file, record, cache->record_bytes,
				(off_t)(index * cache->record_bytes));

	if (ret)
		return error_code(err, ret, "cannot keep the activations in %s",
				  catalog_folder(cache->run->catalog));
	cache->states[index] = PRESENT;
	return 0;
}

/* Fetch what @step needs. If that is only a little, add what the next steps will need. */
static int fetch_for(struct activation_cache *cache, uint64_t step, struct error *err)
{
	uint64_t end =
		MIN(cache->run->hyperparameters.steps, step + batches_per_epoch(&cache->batches));
	size_t count = 0;
	int ret;

	while (cache->next <= step || (count && count < cache->enough && cache->next < end)) {
		const size_t *indices;
		size_t size = batches_get(&cache->batches, cache->next++, &indices);

		for (size_t i = 0; i < size; i++) {
			if (cache->states[indices[i]] != UNASKED)
				continue;
			cache->states[indices[i]] = ABSENT;
			cache->hashes[count] = cache->run->examples->items[indices[i]].hash;
			cache->wanted[count++] = indices[i];
		}
	}
	if (!count || !cache->local)
		return finetune_run_fetch(cache->run, &cache->fetch, cache->wanted, count, err);
	ret = finetune_worker_read(cache->local, NULL, cache->present, cache->hashes, count, err);
	for (size_t i = 0; i < count; i++)
		cache->states[cache->wanted[i]] = cache->present[i] ? PRESENT : ABSENT;
	return ret;
}

static void *fetch_ahead(void *argument)
{
	struct activation_cache *cache = argument;

	for (uint64_t step = cache->next; step < cache->run->hyperparameters.steps; step++) {
		cache->status = fetch_for(cache, step, &cache->problem);
		if (cache->status || !queue_push(cache->announced, cache))
			break;
	}
	queue_close(cache->announced);
	return NULL;
}

int activation_cache_open(struct finetune_run *run, struct error *err)
{
	size_t record_bytes = coding_record_size(&run->split.coding) * sizeof(half);
	size_t enough = FETCHED_AT_ONCE * run->session->count;
	size_t most = enough + run->hyperparameters.batch;
	struct memory_pool *memory = &run->memory;
	struct activation_cache *cache = pool_calloc(memory, 1, sizeof(*cache));
	int ret;

	if (!cache)
		return error_memory(err);
	run->activation_cache = cache;
	*cache = (struct activation_cache){
		.run = run,
		.local = run->session->local,
		.record_bytes = record_bytes,
		.record = pool_calloc(memory, 1, record_bytes),
		.file = -1,
		.states = pool_calloc(memory, run->examples->count, sizeof(*cache->states)),
		.next = run->step,
		.wanted = pool_calloc(memory, most, sizeof(*cache->wanted)),
		.enough = enough,
		.hashes = pool_calloc(memory, most, sizeof(*cache->hashes)),
		.present = pool_calloc(memory, most, sizeof(*cache->present)),
		.fetch = { .coding = &run->split.coding, .keep = keep, .context = cache },
	};
	if (memory->failed)
		return error_memory(err);
	ret = batches_init(&cache->batches, run->examples, &run->hyperparameters, memory, err);
	if (ret || cache->local)
		return ret;
	cache->file = file_open_nameless(catalog_folder(run->catalog), err);
	if (cache->file < 0 || run->stage_count > 1)
		return MIN(cache->file, 0);
	cache->announced = queue_create(batches_per_epoch(&cache->batches));
	if (!cache->announced)
		return error_memory(err);
	return thread_start(&cache->fetcher, "fetcher", fetch_ahead, cache, err);
}

void activation_cache_close(struct activation_cache *cache)
{
	if (!cache)
		return;
	if (cache->announced)
		queue_close(cache->announced);
	thread_join(&cache->fetcher);
	queue_destroy(cache->announced);
	cache->run->report->activation_bytes += cache->fetch.bytes;
	if (cache->file >= 0)
		close(cache->file);
}

int activation_cache_prepare(struct activation_cache *cache, size_t *indices, size_t count,
			     struct error *err)
{
	int kept = 0;

	if (!cache->announced) {
		int ret = fetch_for(cache, cache->run->step, err);

		if (ret)
			return ret;
	} else if (!queue_pop(cache->announced)) {
		*err = cache->problem;
		return cache->status;
	}
	for (size_t i = 0; i < count; i++)
		if (cache->states[indices[i]] == PRESENT)
			indices[kept++] = indices[i];
	return kept;
}

static int read_record(struct activation_cache *cache, size_t index, struct error *err)
{
	bool present = true;
	int ret;

	if (!cache->local) {
		ret = file_read_at(cache->file, cache->record, cache->record_bytes,
				   (off_t)(index * cache->record_bytes));
		return ret ? error_code(err, ret, "cannot read the activations back") : 0;
	}
	ret = finetune_worker_read(cache->local, cache->record, &present,
				   &cache->run->examples->items[index].hash, 1, err);
	if (ret || present)
		return ret;
	return error_set(err, -ESTALE,
			 "a taught photo was forgotten during the training: train again");
}

int activation_cache_read(struct activation_cache *cache, float *inputs, const size_t *indices,
			  size_t count, struct error *err)
{
	const struct coding *coding = cache->fetch.coding;
	int ret = 0;

	for (size_t i = 0; !ret && i < count; i++, inputs += shape_size(coding->shape)) {
		ret = read_record(cache, indices[i], err);
		if (!ret)
			ret = coding_decode(coding, inputs, cache->record, err);
	}
	return ret;
}
