// SPDX-License-Identifier: MIT
#include "train/data/examples.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/file.h"
#include "base/huge_pages.h"
#include "base/struct_type.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "kernels/cpu/vector.h"

/* Photos "commonly" have several labels if a fifth do, and no fewer than this. */
#define FEWEST_WITH_SEVERAL 5

#define NO_CLASS UINT32_MAX

int compare_hashes(const void *a, const void *b)
{
	return ORDER(*(const uint64_t *)a, *(const uint64_t *)b);
}

bool hashes_contain(const uint64_t *hashes, size_t count, uint64_t hash)
{
	return count && bsearch(&hash, hashes, count, sizeof(hash), compare_hashes);
}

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

int examples_add_serving_label(struct examples *examples, struct example *example,
			       struct label label, struct error *err)
{
	struct label *added = array_append(examples->serving_labels, examples->serving_label_count);

	if (!added)
		return error_memory(err);
	*added = label;
	if (!example->serving_label_count++)
		example->first_serving_label = examples->serving_label_count - 1;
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
	example->hash = example->hash ?: example->fingerprint;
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

/* Give each class its entry in @numbers. */
static void renumber(struct examples *examples, const uint32_t *numbers)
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

int compare_class_names(const void *a, const void *b)
{
	return strcasecmp(((const struct class_name *)a)->name,
			  ((const struct class_name *)b)->name);
}

int classes_append(struct stored_head *head, const struct word_list *names, struct error *err)
{
	for (size_t i = 0; i < names->count; i++) {
		struct class_name *class;

		if (taught_check_label(names->words[i], err))
			return error_wrap(err, ERROR_MALFORMED, "a malformed message");
		class = array_append(head->classes, head->class_count);
		if (!class)
			return error_memory(err);
		class->name = strdup(names->words[i]);
		class->synonyms = strdup(names->words[i]);
		if (!class->name || !class->synonyms)
			return error_memory(err);
	}
	return 0;
}

struct numbered_name {
	const char *name;
	uint32_t number;
};

static int compare_words(const void *first, const void *second)
{
	const struct numbered_name *a = first, *b = second;

	return text_compare_words(a->name, b->name);
}

int examples_set_classes(struct examples *examples, const struct word_list *names,
			 struct error *err)
{
	struct stored_head *head = &examples->head;
	struct numbered_name *sorted = calloc(names->count + 1, sizeof(*sorted));
	uint32_t *numbers = calloc(head->class_count + 1, sizeof(*numbers));
	int ret;

	if (!sorted || !numbers) {
		ret = error_memory(err);
		goto out;
	}
	for (uint32_t i = 0; i < names->count; i++)
		sorted[i] = (struct numbered_name){ .name = names->words[i], .number = i };
	qsort(sorted, names->count, sizeof(*sorted), compare_words);
	for (size_t i = 0; i < head->class_count; i++) {
		struct numbered_name own = { .name = head->classes[i].name }, *found;

		found = bsearch(&own, sorted, names->count, sizeof(*sorted), compare_words);
		numbers[i] = found ? found->number : NO_CLASS;
	}
	renumber(examples, numbers);
	class_names_free(head->classes, head->class_count);
	head->classes = NULL;
	head->class_count = 0;
	ret = classes_append(head, names, err);
out:
	free(numbers);
	free(sorted);
	return ret;
}

void examples_end_transfer(struct examples *examples, size_t expected)
{
	size_t count = examples->count, held = examples->folds[0].end, lost;

	examples->count = 0;
	for (size_t i = 0; i < count; i++) {
		bool done = examples->items[i].transfer == TRANSFER_DONE;

		examples->items[i].transfer = TRANSFER_PENDING;
		if (done)
			examples->items[examples->count++] = examples->items[i];
		else
			examples->folds[0].end -= i < held;
	}
	examples->fold_count = !!examples->folds[0].end;
	lost = MIN(expected - examples->count, examples->taught);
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

int examples_drop_empty_classes(struct examples *examples, struct error *err)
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
	renumber(examples, numbers);
	free(numbers);
	return head_choose_kind(head, examples->count, examples->several, err);
}

void examples_release(struct examples *examples)
{
	if (examples->spill >= 0)
		close(examples->spill);
	pages_unmap(examples->features, examples->room);
	free(examples->serving_labels);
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
