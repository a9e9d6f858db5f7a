// SPDX-License-Identifier: MIT
#include "train/finetune/checkpoint.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/activation_caches.h"
#include "kernels/cpu/vector.h"
#include "train/data/example_codec.h"

#define MAGIC "NDPCKPT"
#define FORMAT 1
#define WRITTEN_AT_ONCE ((size_t)1 << 20)

int checkpoint_parse(struct checkpoint *checkpoint, struct error *err)
{
	struct checkpoint_header *header = &checkpoint->header;
	struct slice in = checkpoint->file;
	uint64_t sum, values;

	if (!slice_take(&in, header, sizeof(*header)) ||
	    memcmp(header->magic, MAGIC, sizeof(MAGIC)) != 0 || header->format != FORMAT)
		return error_set(err, ERROR_MALFORMED, "it has another format");
	values = header->array_count * header->size;
	if (header->held_out > in.size || header->size > in.size || header->split_bytes > in.size ||
	    header->array_count > STAGE_ARRAY_LIMIT || header->step > header->steps ||
	    header->steps > STEP_LIMIT ||
	    in.size - header->split_bytes !=
		    (header->held_out + 1) * sizeof(uint64_t) + values * sizeof(float))
		return error_set(err, ERROR_MALFORMED, "it has the wrong size");
	checkpoint->held_out = (const uint64_t *)in.data;
	checkpoint->arrays = (const float *)(checkpoint->held_out + header->held_out);
	checkpoint->split.data = (const uint8_t *)(checkpoint->arrays + values);
	checkpoint->split.size = header->split_bytes;
	memcpy(&sum, in.data + in.size - sizeof(sum), sizeof(sum));
	if (sum != XXH3_64bits(checkpoint->file.data, checkpoint->file.size - sizeof(sum)) ||
	    !cpu_all_finite(checkpoint->arrays, values))
		return error_set(err, ERROR_MALFORMED, "it is damaged");
	return 0;
}

/* It depends neither on their order nor on the serving version. */
static int digest_examples(struct digest *digest, const struct examples *examples)
{
	struct bytes packed = { 0 };
	uint64_t sum = 0;

	for (size_t i = 0; i < examples->count; i++) {
		struct example example = examples->items[i];

		example.earlier_use = UNSEEN;
		example.serving_label_count = 0;
		packed.size = 0;
		example_pack(&packed, examples, &example);
		sum += XXH3_64bits(packed.data, packed.size);
	}
	free(packed.data);
	return packed.failed || digest_memory(digest, &sum, sizeof(sum));
}

/* It counts the steps that were asked for, since a job that has lost a store computes fewer. */
int checkpoint_identify(struct checkpoint_header *identity, const struct finetune_run *run,
			struct error *err)
{
	const struct recipe *asked = &run->options->recipe;
	const struct stored_head *head = &run->examples->head;
	struct hyperparameters hyperparameters = run->hyperparameters;
	int64_t numbers[] = { run->split.block, asked->coding, asked->epochs };
	struct bytes recipe = { 0 };
	bool failed;

	*identity = (struct checkpoint_header){ .magic = MAGIC, .format = FORMAT };
	identity->array_count = hyperparameters_array_count(&hyperparameters);
	text_copy(identity->job, run->options->job ?: "");
	hyperparameters.steps = asked->steps;
	bytes_add(&recipe, &run->backbone->key, sizeof(run->backbone->key));
	bytes_add(&recipe, &run->split.copies, sizeof(run->split.copies));
	bytes_add(&recipe, numbers, sizeof(numbers));
	bytes_add(&recipe, &hyperparameters, sizeof(hyperparameters));
	for (size_t i = 0; i < head->class_count; i++)
		bytes_add(&recipe, head->classes[i].name, strlen(head->classes[i].name) + 1);
	failed = recipe.failed || digest_memory(&identity->recipe, recipe.data, recipe.size) ||
		digest_examples(&identity->examples, run->examples);
	bytes_release(&recipe);
	return failed ? error_memory(err) : 0;
}

static int map_file(struct slice *file, const char *path, struct error *err)
{
	size_t size;
	int fd = file_open_regular(path, &size, err), ret = MIN(fd, 0);
	void *data = ret || !size ? NULL : mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

	if (data == MAP_FAILED)
		ret = error_errno(err, "cannot read it");
	else if (data)
		*file = (struct slice){ .data = data, .size = size };
	if (fd >= 0)
		close(fd);
	return ret;
}

int checkpoint_find(struct checkpoint *checkpoint, const struct checkpoint_header *identity,
		    const struct finetune_run *run, struct error *err)
{
	const struct checkpoint_header *found = &checkpoint->header;
	struct stage_settings whole = finetune_run_settings(run, STAGE_TRAINER);
	char path[PATH_MAX];
	int ret = checkpoint_path(path, run->catalog, run->options->head, err);

	if (ret)
		return ret;
	ret = map_file(&checkpoint->file, path, err);
	if (!ret)
		ret = checkpoint_parse(checkpoint, err);
	if (ret && ret != -ENOENT)
		log_warning("starting afresh, and not from %s: %s", path, err->message);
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

struct writer {
	struct draft draft;
	XXH3_state_t *sum;
};

static void write_out(struct writer *writer, const void *data, size_t size)
{
	fwrite(data, 1, size, writer->draft.stream);
	XXH3_64bits_update(writer->sum, data, size);
}

/* @room holds the held-out hashes, or WRITTEN_AT_ONCE values. */
static int write_all(struct writer *writer, const struct checkpoint_header *header, void *room,
		     struct slice split, struct finetune_run *run, struct error *err)
{
	uint64_t *hashes = room, sum;
	int ret = 0;

	XXH3_64bits_reset(writer->sum);
	write_out(writer, header, sizeof(*header));
	for (size_t i = 0; i < header->held_out; i++)
		hashes[i] = run->examples->items[i].hash;
	qsort(hashes, header->held_out, sizeof(*hashes), compare_hashes);
	write_out(writer, hashes, header->held_out * sizeof(*hashes));
	for (int array = 0; array < (int)header->array_count; array++) {
		for (size_t at = 0; !ret && at < run->size; at += WRITTEN_AT_ONCE) {
			size_t count = MIN(run->size - at, WRITTEN_AT_ONCE);

			ret = finetune_run_copy(run, &stage_read_op, array, at, room, count, err);
			write_out(writer, room, ret ? 0 : count * sizeof(float));
		}
	}
	write_out(writer, split.data, split.size);
	sum = XXH3_64bits_digest(writer->sum);
	write_out(writer, &sum, sizeof(sum));
	if (ret) {
		draft_abandon(&writer->draft);
		return ret;
	}
	return draft_commit(&writer->draft, err);
}

int checkpoint_write(const struct checkpoint_header *identity, struct finetune_run *run,
		     struct error *err)
{
	struct writer writer = { .sum = XXH3_createState() };
	struct checkpoint_header header = *identity;
	struct bytes split = { 0 };
	char path[PATH_MAX];
	void *room = NULL;
	int ret = split_pack(&split, &run->split, err);

	if (ret)
		goto out;
	header.step = run->step;
	header.steps = run->hyperparameters.steps;
	header.held_out = run->examples->folds[0].end;
	header.split_bytes = split.size;
	header.size = run->size;
	room = malloc(MAX(header.held_out * sizeof(uint64_t), WRITTEN_AT_ONCE * sizeof(float)));
	if (!room || !writer.sum) {
		ret = error_memory(err);
		goto out;
	}
	ret = checkpoint_path(path, run->catalog, run->options->head, err);
	if (ret)
		goto out;
	ret = catalog_open_draft(run->catalog, &writer.draft, path, err);
	if (!ret)
		ret = write_all(&writer, &header, room, bytes_slice(&split), run, err);
out:
	free(room);
	XXH3_freeState(writer.sum);
	bytes_release(&split);
	return ret;
}
