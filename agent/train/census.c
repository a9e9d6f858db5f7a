// SPDX-License-Identifier: MIT
/* The first questions of a training in a circle: who has which examples. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/text.h"
#include "train/schooling.h"
#include "train/transit.h"

/* So many of each share's lowest marks show any overlap that matters, in a size that never varies. */
#define SAMPLED_MARKS 256

/* In one share. */
#define EXAMPLE_LIMIT ((size_t)1 << 28)

struct sighting {
	uint64_t mark;
	size_t share;
};

struct roll {
	struct sighting *sightings;
	size_t count;
};

static int take_marks(void *context, size_t share, struct parcel *answer, struct error *err)
{
	struct slice in = bytes_slice(&answer->data);
	struct roll *roll = context;
	uint64_t mark;

	while (slice_take(&in, &mark, sizeof(mark)) && mark) {
		struct sighting *sighting = array_append(roll->sightings, roll->count);

		if (!sighting)
			return error_memory(err);
		*sighting = (struct sighting){ mark, share };
	}
	return 0;
}

static int compare_sightings(const void *first, const void *second)
{
	const struct sighting *a = first, *b = second;

	return ORDER(a->mark, b->mark) ?: ORDER(a->share, b->share);
}

/* Leaves in @roll each mark that an earlier share has too. A @most of 0 asks for all. */
static int find_repeats(struct schooling *schooling, struct roll *roll, int most)
{
	struct sighting last = { 0 };
	size_t count;
	int ret;

	roll->count = 0;
	ret = schooling_ask(
		schooling,
		(struct question){ json_pack("{ss si}", "kind", "marks", "most", most),
				   .most = ((size_t)most ?: EXAMPLE_LIMIT) * sizeof(uint64_t),
				   take_marks, .context = roll });
	count = roll->count;
	roll->count = 0;
	if (count)
		qsort(roll->sightings, count, sizeof(*roll->sightings), compare_sightings);
	for (size_t i = 0; i < count; i++) {
		struct sighting next = roll->sightings[i];

		if (next.mark == last.mark && next.share != last.share)
			roll->sightings[roll->count++] = next;
		last = next;
	}
	return ret;
}

static int drop_repeats(struct schooling *schooling, const struct roll *roll, size_t share)
{
	struct bytes marks = { 0 };
	int ret = 0;

	for (size_t i = 0; i < roll->count; i++)
		if (roll->sightings[i].share == share)
			bytes_add(&marks, &roll->sightings[i].mark, sizeof(uint64_t));
	if (marks.failed)
		ret = error_memory(schooling->err);
	else if (marks.size)
		ret = circle_ask_one(schooling->circle, share,
				     &(struct question){ json_pack("{ss}", "kind", "drop"),
							 bytes_slice(&marks) },
				     schooling->err);
	bytes_release(&marks);
	return ret;
}

/* A photo that was taught on several shares stays with the first. */
static int count_each_once(struct schooling *schooling)
{
	bool samples = schooling->options->method == METHOD_STATISTICS;
	struct roll roll = { 0 };
	int ret = samples ? find_repeats(schooling, &roll, SAMPLED_MARKS) : 0;

	if (!ret && (!samples || roll.count))
		ret = find_repeats(schooling, &roll, 0);
	for (size_t share = 0; !ret && share < schooling->circle->count; share++)
		ret = drop_repeats(schooling, &roll, share);
	schooling->report->repeated = roll.count;
	free(roll.sightings);
	return ret;
}

static int compare_words(const void *first, const void *second)
{
	const struct class_name *a = first, *b = second;

	return text_compare_words(a->name, b->name) ?: strcmp(a->name, b->name);
}

static int compare_names(const void *a, const void *b)
{
	return strcasecmp(((const struct class_name *)a)->name,
			  ((const struct class_name *)b)->name);
}

/* Spellings that teaching would not tell apart are one class. They end in the catalog's order. */
static int take_labels(void *context, size_t share, struct parcel *answer, struct error *err)
{
	struct schooling *schooling = context;
	struct stored_head *head = &schooling->examples.head;
	const json_t *labels = json_object_get(answer->fields, "labels");
	json_t *expected = json_object_get(answer->fields, "expected");
	size_t kept = 1;
	int ret;

	if (json_is_object(expected) && json_object_update(schooling->expected, expected))
		return error_memory(err);
	if (json_is_array(labels) && !json_array_size(labels))
		return 0;
	ret = classes_unpack(head, labels, err);
	if (ret)
		return ret;
	qsort(head->classes, head->class_count, sizeof(*head->classes), compare_words);
	for (size_t i = 1; i < head->class_count; i++) {
		if (!text_same_words(head->classes[i].name, head->classes[kept - 1].name)) {
			head->classes[kept++] = head->classes[i];
		} else {
			free(head->classes[i].name);
			free(head->classes[i].synonyms);
		}
	}
	head->class_count = kept;
	qsort(head->classes, head->class_count, sizeof(*head->classes), compare_names);
	return head_choose_kind(head, 0, 0, err);
}

static int list_classes(struct schooling *schooling, bool fetch)
{
	struct stored_head *head = &schooling->examples.head;
	int ret = 0;

	stored_head_release(head);
	text_copy(head->name, schooling->options->head);
	schooling->expected = schooling->expected ?: json_object();
	if (!schooling->expected)
		return error_memory(schooling->err);
	if (fetch)
		ret = schooling_ask(schooling,
				    (struct question){ json_pack("{ss}", "kind", "fetch"),
						       .in_any_order = true });
	if (ret)
		return ret;
	return schooling_ask(
		schooling,
		(struct question){ json_pack("{ss}", "kind", "labels"),
				   .most = 2UL * CLASS_LIMIT * (LABEL_LENGTH_LIMIT + 8),
				   take_labels });
}

static int take_counts(void *context, size_t share, struct parcel *answer, struct error *err)
{
	struct schooling *schooling = context;
	struct examples *examples = &schooling->examples;
	const uint64_t *strata = (const uint64_t *)answer->data.data;
	uint64_t count = 0, taught, several, lacking, absent = 0;
	int ret = fields_unpack(answer->fields, err, "{sI sI sI s?I}", "taught", &taught, "several",
				&several, "lacking", &lacking, "absent", &absent);

	if (ret || answer->data.size != 2 * examples->head.class_count * sizeof(*strata))
		return error_malformed(err, "the examples are not counted");
	for (size_t i = 0; i < 2 * examples->head.class_count; i++) {
		count += MIN(strata[i], EXAMPLE_LIMIT);
		schooling->strata[i] += strata[i];
	}
	if (count >= EXAMPLE_LIMIT || taught > count || several > taught ||
	    lacking >= EXAMPLE_LIMIT || absent > lacking)
		return error_malformed(err, "the counts of examples do not add up");

	schooling->share_counts[share] = count;
	schooling->count += count;
	examples->taught += taught;
	examples->several += several;
	examples->lacking += lacking;
	examples->absent += absent;
	return 0;
}

static int count_examples(struct schooling *schooling)
{
	struct examples *examples = &schooling->examples;
	size_t size = 2 * examples->head.class_count * sizeof(*schooling->strata);
	json_t *fields;

	schooling->strata = calloc(1, size);
	schooling->share_counts = calloc(schooling->circle->count, sizeof(uint64_t));
	if (!schooling->strata || !schooling->share_counts)
		return error_memory(schooling->err);
	fields = json_pack("{ss so si sb}", "kind", "classes", "classes",
			   classes_pack(&examples->head), "rival", schooling->rival.stored.version,
			   "trial", schooling->rival.has_trial);
	return schooling_ask(schooling, (struct question){ fields, .most = size, take_counts }) ?:
		head_choose_kind(&examples->head, examples->taught, examples->several,
				 schooling->err);
}

int census_take(struct schooling *schooling)
{
	bool fetch = leaves_examples_in_place(schooling->options);
	const struct stored_head *head = &schooling->examples.head;
	int ret = schooling->circle->count > 1 ? count_each_once(schooling) : 0;

	ret = ret ?: list_classes(schooling, fetch);

	/* Its contrast is chosen by the examples' features. */
	if (!ret && !fetch && head->class_count == 1)
		ret = list_classes(schooling, true);
	return ret || !head->class_count ? ret : count_examples(schooling);
}

static int take_held_out(void *context, size_t share, struct parcel *answer, struct error *err)
{
	struct schooling *schooling = context;
	uint64_t count;

	if (fields_unpack(answer->fields, err, "{sI}", "held_out", &count) ||
	    count > schooling->share_counts[share])
		return error_malformed(err, "more examples are held out than there are");
	schooling->held_out += count;
	return 0;
}

static int hold_out(struct schooling *schooling, size_t total)
{
	const struct stored_head *head = &schooling->examples.head;
	struct slice strata = { (uint8_t *)schooling->strata,
				2 * head->class_count * sizeof(uint64_t) };
	json_t *fields =
		json_pack("{ss sb sI sI}", "kind", "divide", "independent", head->independent,
			  "seed", (json_int_t)schooling->options->seed, "total", (json_int_t)total);

	schooling->held_out = 0;
	return schooling_ask(schooling, (struct question){ fields, strata, .take = take_held_out });
}

/* Chance may leave too little to learn from, if there are few examples or few groups. */
int census_divide(struct schooling *schooling)
{
	int ret = hold_out(schooling, schooling->count);

	return !ret && 2 * schooling->held_out > schooling->count ? hold_out(schooling, 0) : ret;
}

int train_count_classes(size_t *count, struct circle *circle, struct error *err)
{
	struct schooling schooling = { circle, .options = &(struct train_options){ "" },
				       .err = err };
	int ret = list_classes(&schooling, false);

	*count = schooling.examples.head.class_count;
	stored_head_release(&schooling.examples.head);
	json_decref(schooling.expected);
	return ret;
}
