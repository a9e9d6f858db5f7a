// SPDX-License-Identifier: MIT
#include "train/deep/checkpoint.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/caches.h"
#include "kernels/cpu/vector.h"
#include "train/transit.h"

#define MAGIC "NDPCKPT"
#define FORMAT 1
#define WRITTEN_AT_ONCE ((size_t)1 << 20)

int checkpoint_parse(struct checkpoint *checkpoint, struct error *err)
{
	struct checkpoint_header *header = &checkpoint->header;
	struct slice in = checkpoint->file;
	uint64_t sum;

	if (!slice_take(&in, header, sizeof(*header)) ||
	    memcmp(header->magic, MAGIC, sizeof(MAGIC)) != 0 || header->format != FORMAT)
		return error_set(err, ERROR_MALFORMED, "it has another format");
	if (header->held_out > in.size || header->size > in.size || header->split_bytes > in.size ||
	    header->array_count > 3 || header->step > header->steps || header->steps > STEP_LIMIT ||
	    in.size !=
		    (header->held_out + 1) * sizeof(uint64_t) +
			    header->array_count * header->size * sizeof(float) +
			    header->split_bytes)
		return error_set(err, ERROR_MALFORMED, "it has the wrong size");
	checkpoint->held_out = (const uint64_t *)in.data;
	checkpoint->arrays = (const float *)(checkpoint->held_out + header->held_out);
	checkpoint->split = (struct slice){ (const uint8_t *)(checkpoint->arrays +
							      header->array_count * header->size),
					    header->split_bytes };
	memcpy(&sum, in.data + in.size - sizeof(sum), sizeof(sum));
	if (sum != XXH3_64bits(checkpoint->file.data, checkpoint->file.size - sizeof(sum)) ||
	    !cpu_all_finite(checkpoint->arrays, header->array_count * header->size))
		return error_set(err, ERROR_MALFORMED, "it is damaged");
	return 0;
}

/* In no order, and with nothing that the version that serves has a say in. */
static int digest_examples(struct digest *digest, const struct examples *examples)
{
	struct bytes packed = { 0 };
	uint64_t sum = 0;

	for (size_t i = 0; i < examples->count; i++) {
		struct example example = examples->items[i];

		example.acquaintance = UNSEEN;
		example.told_count = 0;
		packed.size = 0;
		example_pack(&packed, examples, &example);
		sum += XXH3_64bits(packed.data, packed.size);
	}
	free(packed.data);
	return packed.failed || digest_memory(digest, &sum, sizeof(sum));
}

/* A job that has lost a store has fewer steps in its syllabus, and the same recipe. */
int checkpoint_identify(struct checkpoint_header *identity, const struct drill *drill)
{
	const struct schooling *schooling = drill->schooling;
	const struct stored_head *head = &schooling->examples.head;
	struct syllabus syllabus = drill->syllabus;
	int64_t numbers[] = { drill->split.block, drill->recipe->coding, drill->recipe->epochs };
	struct bytes recipe = { 0 };
	bool failed;

	*identity = (struct checkpoint_header){ MAGIC, FORMAT, syllabus_array_count(&syllabus) };
	text_copy(identity->job, schooling->options->job ?: "");
	syllabus.steps = drill->recipe->steps;
	bytes_add(&recipe, &schooling->backbone->key, sizeof(schooling->backbone->key));
	bytes_add(&recipe, &drill->split.copies, sizeof(drill->split.copies));
	bytes_add(&recipe, numbers, sizeof(numbers));
	bytes_add(&recipe, &syllabus, sizeof(syllabus));
	for (size_t i = 0; i < head->class_count; i++)
		bytes_add(&recipe, head->classes[i].name, strlen(head->classes[i].name) + 1);
	failed = recipe.failed || digest_memory(&identity->recipe, recipe.data, recipe.size) ||
		digest_examples(&identity->examples, &schooling->examples);
	bytes_release(&recipe);
	return failed ? error_memory(drill->err) : 0;
}

static int map_file(struct slice *file, const char *path, struct error *err)
{
	size_t size;
	int fd = file_open_regular(path, &size, err), ret = MIN(fd, 0);
	void *data = ret || !size ? NULL : mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

	if (data == MAP_FAILED)
		ret = error_errno(err, "cannot read it");
	else if (data)
		*file = (struct slice){ data, size };
	if (fd >= 0)
		close(fd);
	return ret;
}

int checkpoint_find(struct checkpoint *checkpoint, const struct checkpoint_header *identity,
		    const struct drill *drill)
{
	const struct checkpoint_header *found = &checkpoint->header;
	struct stage_settings whole = drill_settings(drill, STAGE_LEARNS);
	const struct schooling *schooling = drill->schooling;
	char path[PATH_MAX];
	int ret = checkpoint_path(path, schooling->catalog, schooling->options->head, drill->err);

	if (ret)
		return ret;
	ret = map_file(&checkpoint->file, path, drill->err) ?:
		checkpoint_parse(checkpoint, drill->err);
	if (ret && ret != -ENOENT)
		log_warning("starting afresh, and not from %s: %s", path, drill->err->message);
	if (ret)
		return 0;
	if (digest_equal(&found->recipe, &identity->recipe) && found->size == stage_size(&whole) &&
	    found->array_count == identity->array_count && found->steps &&
	    (digest_equal(&found->examples, &identity->examples) ||
	     (*identity->job && !memcmp(found->job, identity->job, sizeof(found->job)))))
		return 1;
	log_note("starting afresh, since the checkpoint is of another recipe or of other examples");
	return 0;
}

void checkpoint_release(struct checkpoint *checkpoint)
{
	if (checkpoint->file.data)
		munmap((void *)checkpoint->file.data, checkpoint->file.size);
	*checkpoint = (struct checkpoint){ 0 };
}

int checkpoint_restore(const struct checkpoint *checkpoint, struct drill *drill)
{
	int ret = 0;

	for (int i = 0; !ret && i < (int)checkpoint->header.array_count; i++)
		ret = drill_put(drill, i, 0, checkpoint->arrays + i * drill->size, drill->size);
	return ret;
}

struct writer {
	struct draft draft;
	XXH3_state_t *sum;
};

static void write_out(struct writer *writer, const void *data, size_t size)
{
	fwrite(data, 1, size, writer->draft.stream);
	XXH3_64bits_update(writer->sum, data, size);
}

/* @room holds the held-out marks, or WRITTEN_AT_ONCE values. */
static int write_all(struct writer *writer, const struct checkpoint_header *header, void *room,
		     struct slice split, struct drill *drill)
{
	uint64_t *marks = room, sum;
	int ret = 0;

	XXH3_64bits_reset(writer->sum);
	write_out(writer, header, sizeof(*header));
	for (size_t i = 0; i < header->held_out; i++)
		marks[i] = drill->schooling->examples.items[i].mark;
	qsort(marks, header->held_out, sizeof(*marks), compare_marks);
	write_out(writer, marks, header->held_out * sizeof(*marks));
	for (int array = 0; array < (int)header->array_count; array++) {
		for (size_t at = 0; !ret && at < drill->size; at += WRITTEN_AT_ONCE) {
			size_t count = MIN(drill->size - at, WRITTEN_AT_ONCE);

			ret = drill_get(drill, array, at, room, count);
			write_out(writer, room, ret ? 0 : count * sizeof(float));
		}
	}
	write_out(writer, split.data, split.size);
	sum = XXH3_64bits_digest(writer->sum);
	write_out(writer, &sum, sizeof(sum));
	if (ret)
		draft_abandon(&writer->draft);
	return ret ?: draft_commit(&writer->draft, drill->err);
}

int checkpoint_write(const struct checkpoint_header *identity, struct drill *drill)
{
	const struct schooling *schooling = drill->schooling;
	struct writer writer = { .sum = XXH3_createState() };
	struct checkpoint_header header = *identity;
	struct bytes split = { 0 };
	char path[PATH_MAX];
	void *room;
	int ret = split_pack(&split, &drill->split, drill->err) ?:
		checkpoint_path(path, schooling->catalog, schooling->options->head, drill->err);

	header.step = drill->step;
	header.steps = drill->syllabus.steps;
	header.held_out = schooling->examples.folds[0].end;
	header.split_bytes = split.size;
	header.size = drill->size;
	room = malloc(MAX(header.held_out * sizeof(uint64_t), WRITTEN_AT_ONCE * sizeof(float)));
	if (!ret)
		ret = room && writer.sum ? draft_open(&writer.draft, path, drill->err) :
					   error_memory(drill->err);
	ret = ret ?: write_all(&writer, &header, room, bytes_slice(&split), drill);
	free(room);
	XXH3_freeState(writer.sum);
	bytes_release(&split);
	return ret;
}
