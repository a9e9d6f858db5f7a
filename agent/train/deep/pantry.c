// SPDX-License-Identifier: MIT
#include "train/deep/pantry.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/queue.h"
#include "base/thread.h"
#include "train/deep/pupil.h"

/* For each share: enough to even out their parts, and few enough that the first step starts soon. */
#define FETCHED_AT_ONCE 32

enum stock {
	UNASKED,
	ABSENT,
	STOCKED
};

struct pantry {
	struct drill *drill;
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

static struct share *own_share(const struct pantry *pantry)
{
	return pantry->drill->schooling->circle->own;
}

static int keep(void *context, size_t index, const half *record, struct error *err)
{
	struct pantry *pantry = context;
	int ret = file_write_at(pantry->file, record, pantry->record_bytes,
				(off_t)(index * pantry->record_bytes));

	pantry->stocks[index] = STOCKED;
	return ret ? error_code(err, ret, "cannot keep the activations in %s",
				catalog_folder(pantry->drill->schooling->catalog)) :
		     0;
}

/* It only has the cache filled. */
static int fetch_from_own(struct pantry *pantry, size_t count, struct error *err)
{
	const struct example *items = pantry->drill->schooling->examples.items;
	uint64_t *marks = calloc(count, sizeof(*marks) + sizeof(bool));
	bool *present = (bool *)(marks + count);
	int ret;

	if (!marks)
		return error_memory(err);
	for (size_t i = 0; i < count; i++)
		marks[i] = items[pantry->wanted[i]].mark;
	ret = pupil_read(own_share(pantry)->pupil, NULL, present, marks, count, err);
	for (size_t i = 0; i < count; i++)
		pantry->stocks[pantry->wanted[i]] += present[i];
	free(marks);
	return ret;
}

static size_t fetched_at_once(const struct drill *drill)
{
	return FETCHED_AT_ONCE * drill->schooling->circle->count;
}

static int stock(struct pantry *pantry, uint64_t step, struct error *err)
{
	struct drill *drill = pantry->drill;
	size_t count = 0;

	while (pantry->next <= step ||
	       (count && count < fetched_at_once(drill) && pantry->next < drill->syllabus.steps &&
		pantry->next < step + batches_per_epoch(&pantry->batches))) {
		const size_t *indices;
		size_t size = batches_get(&pantry->batches, pantry->next++, &indices);

		for (size_t i = 0; i < size; i++) {
			if (pantry->stocks[indices[i]] != UNASKED)
				continue;
			pantry->stocks[indices[i]] = ABSENT;
			pantry->wanted[count++] = indices[i];
		}
	}
	if (count && own_share(pantry))
		return fetch_from_own(pantry, count, err);
	return drill_fetch(drill, "records", pantry->coding, pantry->wanted, count, keep, pantry,
			   err);
}

static void *fetch_ahead(void *argument)
{
	struct pantry *pantry = argument;

	for (uint64_t step = pantry->next; step < pantry->drill->syllabus.steps; step++) {
		pantry->status = stock(pantry, step, &pantry->problem);
		if (pantry->status || !queue_push(pantry->stocked, pantry))
			break;
	}
	queue_close(pantry->stocked);
	return NULL;
}

int pantry_open(struct pantry **result, struct drill *drill, bool ahead)
{
	struct schooling *schooling = drill->schooling;
	struct pantry *pantry = malloc(sizeof(*pantry));
	struct error *err = drill->err;
	int ret;

	*result = pantry;
	if (!pantry)
		return error_memory(err);
	*pantry = (struct pantry){
		drill,
		&drill->split.coding,
		coding_record_size(&drill->split.coding) * sizeof(half),
		-1,
		calloc(schooling->examples.count, 1),
		.next = drill->step,
		calloc(fetched_at_once(drill) + drill->syllabus.batch, sizeof(size_t)),
	};
	if (!pantry->stocks || !pantry->wanted)
		return error_memory(err);
	ret = batches_init(&pantry->batches, &schooling->examples, &drill->syllabus, err);
	if (ret || own_share(pantry))
		return ret;
	pantry->file = file_open_nameless(catalog_folder(schooling->catalog), err);
	if (pantry->file < 0 || !ahead)
		return MIN(pantry->file, 0);
	pantry->stocked = queue_create(batches_per_epoch(&pantry->batches));
	if (!pantry->stocked)
		return error_memory(err);
	return thread_start(&pantry->fetcher, "fetcher", fetch_ahead, pantry, err);
}

void pantry_close(struct pantry *pantry)
{
	if (!pantry)
		return;
	if (pantry->stocked)
		queue_close(pantry->stocked);
	thread_join(&pantry->fetcher);
	queue_destroy(pantry->stocked);
	if (pantry->file >= 0)
		close(pantry->file);
	free(pantry->batches.order);
	free(pantry->wanted);
	free(pantry->stocks);
	free(pantry);
}

int pantry_prepare(struct pantry *pantry, size_t *indices, size_t count)
{
	struct drill *drill = pantry->drill;
	int ret = pantry->stocked ? 0 : stock(pantry, drill->step, drill->err), kept = 0;

	if (pantry->stocked && !queue_pop(pantry->stocked)) {
		*drill->err = pantry->problem;
		return pantry->status;
	}
	for (size_t i = 0; !ret && i < count; i++)
		if (pantry->stocks[indices[i]] == STOCKED)
			indices[kept++] = indices[i];
	return ret ?: kept;
}

static int read_record(struct pantry *pantry, half *record, size_t index, struct error *err)
{
	const struct example *example = &pantry->drill->schooling->examples.items[index];
	bool present = true;
	int ret;

	if (own_share(pantry)) {
		ret = pupil_read(own_share(pantry)->pupil, record, &present, &example->mark, 1,
				 err);
		return ret || present ?
			ret :
			error_set(err, -ESTALE,
				  "a taught photo was forgotten during the training: train again");
	}
	ret = file_read_at(pantry->file, record, pantry->record_bytes,
			   (off_t)(index * pantry->record_bytes));
	return ret ? error_code(err, ret, "cannot read the activations back") : 0;
}

int pantry_read(struct pantry *pantry, float *inputs, const size_t *indices, size_t count,
		struct error *err)
{
	half *record = malloc(pantry->record_bytes);
	int ret = record ? 0 : error_memory(err);

	for (size_t i = 0; !ret && i < count; i++)
		ret = read_record(pantry, record, indices[i], err) ?:
								     coding_decode(pantry->coding,
										   inputs + i * shape_size(pantry->coding->shape), record, err);
	free(record);
	return ret;
}
