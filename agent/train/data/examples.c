// SPDX-License-Identifier: MIT
#include "train/data/examples.h"

#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/file.h"
#include "base/huge_pages.h"
#include "base/text.h"
#include "kernels/cpu/vector.h"

/* Photos "commonly" have several labels if a fifth do, and no fewer than this. */
#define FEWEST_WITH_SEVERAL 5

int examples_append(struct examples *examples, const struct example *example, struct error *err)
{
	struct example *added = array_append(examples->items, examples->count);

	if (!added)
		return error_memory(err);
	*added = *example;
	added->first_target = examples->target_count;
	added->target_count = 0;
	added->positives = 0;
	return 0;
}

int examples_add_target(struct examples *examples, struct target target, struct error *err)
{
	struct target *added = array_append(examples->targets, examples->target_count);

	if (!added)
		return error_memory(err);
	*added = target;
	examples->items[examples->count - 1].target_count++;
	examples->items[examples->count - 1].positives += !target.negative;
	return 0;
}

int examples_tell(struct examples *examples, struct example *example, struct label label,
		  struct error *err)
{
	struct label *added = array_append(examples->told, examples->told_count);

	if (!added)
		return error_memory(err);
	*added = label;
	if (!example->told_count++)
		example->first_told = examples->told_count - 1;
	return 0;
}

static size_t record_size(const struct examples *examples)
{
	return examples->feature_count * sizeof(half);
}

int examples_reserve(struct examples *examples, size_t count, size_t memory, const char *folder,
		     struct error *err)
{
	examples->room = count * record_size(examples);
	examples->features = examples->room <= memory ? pages_map(examples->room) : NULL;
	if (examples->features)
		return 0;
	examples->spill = file_open_nameless(folder, err);
	examples->spill_folder = folder;
	return MIN(examples->spill, 0);
}

int examples_keep_features(struct examples *examples, size_t index, const half *features,
			   struct error *err)
{
	struct example *example = &examples->items[index];

	example->slot = examples->slots++;
	example->fingerprint = XXH3_64bits(features, record_size(examples));
	example->mark = example->mark ?: example->fingerprint;
	return examples_replace_features(examples, index, features, err);
}

int examples_replace_features(struct examples *examples, size_t index, const half *features,
			      struct error *err)
{
	const struct example *example = &examples->items[index];
	size_t size = record_size(examples);
	int ret = 0;

	if (examples->features)
		memcpy((char *)examples->features + example->slot * size, features, size);
	else
		ret = file_write_at(examples->spill, features, size, (off_t)(example->slot * size));
	return ret ? error_code(err, ret, "cannot write in %s", examples->spill_folder) : 0;
}

static int compare_targets(const void *first, const void *second)
{
	const struct target *a = first, *b = second;

	return ORDER(a->class, b->class) ?: ORDER(a->negative, b->negative);
}

/* Where two labels become one class, a positive wins. */
static void renumber_example(struct example *example, struct target *targets,
			     const uint32_t *numbers)
{
	uint32_t count = example->target_count;

	for (uint32_t i = 0; i < count; i++)
		targets[i].class = numbers[targets[i].class];
	if (count > 1)
		qsort(targets, count, sizeof(*targets), compare_targets);
	example->target_count = 0;
	example->positives = 0;
	for (uint32_t i = 0, last = NO_CLASS; i < count && targets[i].class != NO_CLASS; i++) {
		if (targets[i].class == last)
			continue;
		last = targets[i].class;
		example->positives += !targets[i].negative;
		targets[example->target_count++] = targets[i];
	}
}

void examples_renumber(struct examples *examples, const uint32_t *numbers)
{
	size_t count = 0, taught = 0;

	examples->several = 0;
	for (size_t i = 0; i < examples->count; i++) {
		struct example example = examples->items[i];

		renumber_example(&example, examples->targets + example.first_target, numbers);
		examples->several += example.positives > 1;
		taught += example.target_count && i < examples->taught;
		if (example.target_count)
			examples->items[count++] = example;
	}
	examples->count = count;
	examples->taught = taught;
}

void examples_keep_only(struct examples *examples, const bool *wanted)
{
	size_t count = examples->count, held = examples->folds[0].end, lost;

	examples->count = 0;
	for (size_t i = 0; i < count; i++) {
		if (wanted[i])
			examples->items[examples->count++] = examples->items[i];
		else
			examples->folds[0].end -= i < held;
	}
	examples->fold_count = !!examples->folds[0].end;
	lost = MIN(count - examples->count, examples->taught);
	examples->lacking += lost;
	examples->taught -= lost;
}

void examples_find_classes(const struct examples *examples, uint32_t *found)
{
	for (const struct example *example = examples->items;
	     example < examples->items + examples->count; example++)
		for (uint32_t i = 0; i < example->target_count; i++)
			found[example_targets(examples, example)[i].class] |=
				!example_targets(examples, example)[i].negative;
}

int head_choose_kind(struct stored_head *head, size_t examples, size_t several, struct error *err)
{
	if (head->class_count > CLASS_LIMIT)
		return error_set(err, -E2BIG, "%s classes is over the limit of %s",
				 text_number(head->class_count), text_number(CLASS_LIMIT));
	head->kept = MIN(head->class_count, LABELS_KEPT);
	head->independent = head->class_count == 1 ||
		(several >= FEWEST_WITH_SEVERAL && 5 * several >= examples);
	return 0;
}

int examples_settle(struct examples *examples, struct error *err)
{
	struct stored_head *head = &examples->head;
	uint32_t *numbers = calloc(head->class_count + 1, sizeof(*numbers)), kept = 0;

	if (!numbers)
		return error_memory(err);
	examples_find_classes(examples, numbers);
	for (size_t i = 0; i < head->class_count; i++) {
		numbers[i] = numbers[i] ? kept++ : NO_CLASS;
		if (numbers[i] != NO_CLASS) {
			head->classes[numbers[i]] = head->classes[i];
		} else {
			free(head->classes[i].name);
			free(head->classes[i].synonyms);
		}
	}
	head->class_count = kept;
	examples_renumber(examples, numbers);
	free(numbers);
	return head_choose_kind(head, examples->count, examples->several, err);
}

void examples_release(struct examples *examples)
{
	if (examples->spill >= 0)
		close(examples->spill);
	pages_unmap(examples->features, examples->room);
	free(examples->told);
	free(examples->targets);
	free(examples->items);
	stored_head_release(&examples->head);
	examples_init(examples, examples->feature_count);
}

int examples_read(const struct examples *examples, float *rows, struct span span, struct error *err)
{
	size_t count = examples->feature_count, size = record_size(examples);
	half *buffer = examples->features ? NULL : malloc(size);
	int ret = examples->features || buffer ? 0 : -ENOMEM;

	for (size_t i = span.first; !ret && i < span.end; i++, rows += count + 1) {
		size_t slot = examples->items[i].slot;

		if (buffer)
			ret = file_read_at(examples->spill, buffer, size, (off_t)(slot * size));
		cpu_from_half(rows, buffer ?: examples->features + slot * count, count);
		rows[count] = 1;
	}
	free(buffer);
	return ret ? error_code(err, ret, "cannot read the examples back") : 0;
}
