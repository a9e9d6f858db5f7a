// SPDX-License-Identifier: MIT
#include "train/finetune/activation_cache.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/queue.h"
#include "base/thread.h"
#include "train/finetune/finetune_worker.h"

/*
 * For each shard: enough to even out their parts, and few enough that the first step starts soon.
 */
#define FETCHED_AT_ONCE 32

enum stock {
	UNASKED,
	ABSENT,
	STOCKED
};

struct activation_cache {
	struct finetune_run *finetune_run;
	const struct coding *coding;
	size_t record_bytes;
	int file;

	/* The fetcher's, up to the step that it has announced. */
	uint8_t *stocks; /* by example */
	struct batches batches;
	uint64_t next; /* the first step that is not stocked */
	size_t *wanted;

	struct thread fetcher;
	struct queue *stocked; /* an item for each step */
	int status;
	struct error problem;
};

static struct shard *own_shard(const struct activation_cache *activation_cache)
{
	return activation_cache->finetune_run->training_run->session->local;
}

static int keep(void *context, size_t index, const half *record, struct error *err)
{
	struct activation_cache *activation_cache = context;
	int ret = file_write_at(activation_cache->file, record, activation_cache->record_bytes,
				(off_t)(index * activation_cache->record_bytes));

	activation_cache->stocks[index] = STOCKED;
	return ret ?
		error_code(err, ret, "cannot keep the activations in %s",
			   catalog_folder(activation_cache->finetune_run->training_run->catalog)) :
		0;
}

/* It only has the cache filled. */
static int fetch_from_own(struct activation_cache *activation_cache, size_t count,
			  struct error *err)
{
	const struct example *items = activation_cache->finetune_run->training_run->examples.items;
	uint64_t *marks = calloc(count, sizeof(*marks) + sizeof(bool));
	bool *present = (bool *)(marks + count);
	int ret;

	if (!marks)
		return error_memory(err);
	for (size_t i = 0; i < count; i++)
		marks[i] = items[activation_cache->wanted[i]].hash;
	ret = finetune_worker_read(own_shard(activation_cache)->finetune_worker, NULL, present,
				   marks, count, err);
	for (size_t i = 0; i < count; i++)
		activation_cache->stocks[activation_cache->wanted[i]] += present[i];
	free(marks);
	return ret;
}

static size_t fetched_at_once(const struct finetune_run *finetune_run)
{
	return FETCHED_AT_ONCE * finetune_run->training_run->session->count;
}

static int stock(struct activation_cache *activation_cache, uint64_t step, struct error *err)
{
	struct finetune_run *finetune_run = activation_cache->finetune_run;
	size_t count = 0;

	while (activation_cache->next <= step ||
	       (count && count < fetched_at_once(finetune_run) &&
		activation_cache->next < finetune_run->hyperparameters.steps &&
		activation_cache->next < step + batches_per_epoch(&activation_cache->batches))) {
		const size_t *indices;
		size_t size =
			batches_get(&activation_cache->batches, activation_cache->next++, &indices);

		for (size_t i = 0; i < size; i++) {
			if (activation_cache->stocks[indices[i]] != UNASKED)
				continue;
			activation_cache->stocks[indices[i]] = ABSENT;
			activation_cache->wanted[count++] = indices[i];
		}
	}
	if (count && own_shard(activation_cache))
		return fetch_from_own(activation_cache, count, err);
	return finetune_run_fetch(finetune_run, "records", activation_cache->coding,
				  activation_cache->wanted, count, keep, activation_cache, err);
}

static void *fetch_ahead(void *argument)
{
	struct activation_cache *activation_cache = argument;

	for (uint64_t step = activation_cache->next;
	     step < activation_cache->finetune_run->hyperparameters.steps; step++) {
		activation_cache->status =
			stock(activation_cache, step, &activation_cache->problem);
		if (activation_cache->status ||
		    !queue_push(activation_cache->stocked, activation_cache))
			break;
	}
	queue_close(activation_cache->stocked);
	return NULL;
}

int activation_cache_open(struct activation_cache **result, struct finetune_run *finetune_run,
			  bool ahead)
{
	struct training_run *training_run = finetune_run->training_run;
	struct activation_cache *activation_cache = malloc(sizeof(*activation_cache));
	struct error *err = finetune_run->err;
	int ret;

	*result = activation_cache;
	if (!activation_cache)
		return error_memory(err);
	*activation_cache = (struct activation_cache){
		.finetune_run = finetune_run,
		.coding = &finetune_run->split.coding,
		.record_bytes = coding_record_size(&finetune_run->split.coding) * sizeof(half),
		.file = -1,
		.stocks = calloc(training_run->examples.count, 1),
		.next = finetune_run->step,
		.wanted =
			calloc(fetched_at_once(finetune_run) + finetune_run->hyperparameters.batch,
			       sizeof(size_t)),
	};
	if (!activation_cache->stocks || !activation_cache->wanted)
		return error_memory(err);
	ret = batches_init(&activation_cache->batches, &training_run->examples,
			   &finetune_run->hyperparameters, err);
	if (ret || own_shard(activation_cache))
		return ret;
	activation_cache->file = file_open_nameless(catalog_folder(training_run->catalog), err);
	if (activation_cache->file < 0 || !ahead)
		return MIN(activation_cache->file, 0);
	activation_cache->stocked = queue_create(batches_per_epoch(&activation_cache->batches));
	if (!activation_cache->stocked)
		return error_memory(err);
	return thread_start(&activation_cache->fetcher, "fetcher", fetch_ahead, activation_cache,
			    err);
}

void activation_cache_close(struct activation_cache *activation_cache)
{
	if (!activation_cache)
		return;
	if (activation_cache->stocked)
		queue_close(activation_cache->stocked);
	thread_join(&activation_cache->fetcher);
	queue_destroy(activation_cache->stocked);
	if (activation_cache->file >= 0)
		close(activation_cache->file);
	free(activation_cache->batches.order);
	free(activation_cache->wanted);
	free(activation_cache->stocks);
	free(activation_cache);
}

int activation_cache_prepare(struct activation_cache *activation_cache, size_t *indices,
			     size_t count)
{
	struct finetune_run *finetune_run = activation_cache->finetune_run;
	int ret = activation_cache->stocked ?
		0 :
		stock(activation_cache, finetune_run->step, finetune_run->err),
	    kept = 0;

	if (activation_cache->stocked && !queue_pop(activation_cache->stocked)) {
		*finetune_run->err = activation_cache->problem;
		return activation_cache->status;
	}
	for (size_t i = 0; !ret && i < count; i++)
		if (activation_cache->stocks[indices[i]] == STOCKED)
			indices[kept++] = indices[i];
	if (ret)
		return ret;
	return kept;
}

static int read_record(struct activation_cache *activation_cache, half *record, size_t index,
		       struct error *err)
{
	const struct example *example =
		&activation_cache->finetune_run->training_run->examples.items[index];
	bool present = true;
	int ret;

	if (own_shard(activation_cache)) {
		ret = finetune_worker_read(own_shard(activation_cache)->finetune_worker, record,
					   &present, &example->hash, 1, err);
		return ret || present ?
			ret :
			error_set(err, -ESTALE,
				  "a taught photo was forgotten during the training: train again");
	}
	ret = file_read_at(activation_cache->file, record, activation_cache->record_bytes,
			   (off_t)(index * activation_cache->record_bytes));
	return ret ? error_code(err, ret, "cannot read the activations back") : 0;
}

int activation_cache_read(struct activation_cache *activation_cache, float *inputs,
			  const size_t *indices, size_t count, struct error *err)
{
	half *record = malloc(activation_cache->record_bytes);
	int ret = record ? 0 : error_memory(err);

	for (size_t i = 0; !ret && i < count; i++) {
		ret = read_record(activation_cache, record, indices[i], err);
		if (!ret)
			ret = coding_decode(activation_cache->coding,
					    inputs +
						    i * shape_size(activation_cache->coding->shape),
					    record, err);
	}
	free(record);
	return ret;
}
