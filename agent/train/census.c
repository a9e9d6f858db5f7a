// SPDX-License-Identifier: MIT
/* The first questions of a training in a training session: who has which examples. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/text.h"
#include "train/training_run.h"
#include "train/shard_codec.h"

/* So many of each shard's lowest marks show any overlap that matters, in a size that never varies. */
#define SAMPLED_MARKS 256

/* In one shard. */
#define EXAMPLE_LIMIT ((size_t)1 << 28)

struct sighting {
	uint64_t mark;
	size_t shard;
};

struct roll {
	struct sighting *sightings;
	size_t count;
};

static int take_marks(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct slice in = bytes_slice(&answer->data);
	struct roll *roll = context;
	uint64_t mark;

	while (slice_take(&in, &mark, sizeof(mark)) && mark) {
		struct sighting *sighting = array_append(roll->sightings, roll->count);

		if (!sighting)
			return error_memory(err);
		*sighting = (struct sighting){ mark, shard };
	}
	return 0;
}

static int compare_sightings(const void *first, const void *second)
{
	const struct sighting *a = first, *b = second;

	return ORDER(a->mark, b->mark) ?: ORDER(a->shard, b->shard);
}

/* Leaves in @roll each mark that an earlier share has too. A @most of 0 asks for all. */
static int find_repeats(struct training_run *training_run, struct roll *roll, int most)
{
	struct sighting last = { 0 };
	size_t count;
	int ret;

	roll->count = 0;
	ret = training_run_ask(
		training_run,
		(struct question){ json_pack("{ss si}", "kind", "marks", "most", most),
				   .most = ((size_t)most ?: EXAMPLE_LIMIT) * sizeof(uint64_t),
				   take_marks, .context = roll });
	count = roll->count;
	roll->count = 0;
	if (count)
		qsort(roll->sightings, count, sizeof(*roll->sightings), compare_sightings);
	for (size_t i = 0; i < count; i++) {
		struct sighting next = roll->sightings[i];

		if (next.mark == last.mark && next.shard != last.shard)
			roll->sightings[roll->count++] = next;
		last = next;
	}
	return ret;
}

static int drop_repeats(struct training_run *training_run, const struct roll *roll, size_t shard)
{
	struct bytes marks = { 0 };
	int ret = 0;

	for (size_t i = 0; i < roll->count; i++)
		if (roll->sightings[i].shard == shard)
			bytes_add(&marks, &roll->sightings[i].mark, sizeof(uint64_t));
	if (marks.failed)
		ret = error_memory(training_run->err);
	else if (marks.size)
		ret = session_ask_one(training_run->session, shard,
				      &(struct question){ json_pack("{ss}", "kind", "drop"),
							  bytes_slice(&marks) },
				      training_run->err);
	bytes_release(&marks);
	return ret;
}

/* A photo that was taught on several shares stays with the first. */
static int count_each_once(struct training_run *training_run)
{
	bool samples = training_run->options->method == METHOD_STATISTICS;
	struct roll roll = { 0 };
	int ret = samples ? find_repeats(training_run, &roll, SAMPLED_MARKS) : 0;

	if (!ret && (!samples || roll.count))
		ret = find_repeats(training_run, &roll, 0);
	for (size_t shard = 0; !ret && shard < training_run->session->count; shard++)
		ret = drop_repeats(training_run, &roll, shard);
	training_run->report->repeated = roll.count;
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
static int take_labels(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct training_run *training_run = context;
	struct stored_head *head = &training_run->examples.head;
	const json_t *labels = json_object_get(answer->fields, "labels");
	json_t *expected = json_object_get(answer->fields, "expected");
	size_t kept = 1;
	int ret;

	if (json_is_object(expected) && json_object_update(training_run->expected, expected))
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

static int list_classes(struct training_run *training_run, bool fetch)
{
	struct stored_head *head = &training_run->examples.head;
	int ret = 0;

	stored_head_release(head);
	text_copy(head->name, training_run->options->head);
	training_run->expected = training_run->expected ?: json_object();
	if (!training_run->expected)
		return error_memory(training_run->err);
	if (fetch)
		ret = training_run_ask(training_run,
				       (struct question){ json_pack("{ss}", "kind", "fetch"),
							  .in_any_order = true });
	if (ret)
		return ret;
	return training_run_ask(
		training_run,
		(struct question){ json_pack("{ss}", "kind", "labels"),
				   .most = 2UL * CLASS_LIMIT * (LABEL_LENGTH_LIMIT + 8),
				   take_labels });
}

static int take_counts(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct training_run *training_run = context;
	struct examples *examples = &training_run->examples;
	const uint64_t *strata = (const uint64_t *)answer->data.data;
	uint64_t count = 0, taught, several, lacking, absent = 0;
	int ret = fields_unpack(answer->fields, err, "{sI sI sI s?I}", "taught", &taught, "several",
				&several, "lacking", &lacking, "absent", &absent);

	if (ret || answer->data.size != 2 * examples->head.class_count * sizeof(*strata))
		return error_malformed(err, "the examples are not counted");
	for (size_t i = 0; i < 2 * examples->head.class_count; i++) {
		count += MIN(strata[i], EXAMPLE_LIMIT);
		training_run->strata[i] += strata[i];
	}
	if (count >= EXAMPLE_LIMIT || taught > count || several > taught ||
	    lacking >= EXAMPLE_LIMIT || absent > lacking)
		return error_malformed(err, "the counts of examples do not add up");

	training_run->shard_counts[shard] = count;
	training_run->count += count;
	examples->taught += taught;
	examples->several += several;
	examples->lacking += lacking;
	examples->absent += absent;
	return 0;
}

static int count_examples(struct training_run *training_run)
{
	struct examples *examples = &training_run->examples;
	size_t size = 2 * examples->head.class_count * sizeof(*training_run->strata);
	json_t *fields;

	training_run->strata = calloc(1, size);
	training_run->shard_counts = calloc(training_run->session->count, sizeof(uint64_t));
	if (!training_run->strata || !training_run->shard_counts)
		return error_memory(training_run->err);
	fields = json_pack("{ss so si sb}", "kind", "classes", "classes",
			   classes_pack(&examples->head), "rival",
			   training_run->serving_version.stored.version, "trial",
			   training_run->serving_version.has_trial);
	return training_run_ask(training_run, (struct question){ fields, .most = size, take_counts }) ?:
		head_choose_kind(&examples->head, examples->taught, examples->several,
				 training_run->err);
}

int census_take(struct training_run *training_run)
{
	bool fetch = leaves_examples_in_place(training_run->options);
	const struct stored_head *head = &training_run->examples.head;
	int ret = training_run->session->count > 1 ? count_each_once(training_run) : 0;

	ret = ret ?: list_classes(training_run, fetch);

	/* Its contrast is chosen by the examples' features. */
	if (!ret && !fetch && head->class_count == 1)
		ret = list_classes(training_run, true);
	return ret || !head->class_count ? ret : count_examples(training_run);
}

static int take_held_out(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct training_run *training_run = context;
	uint64_t count;

	if (fields_unpack(answer->fields, err, "{sI}", "held_out", &count) ||
	    count > training_run->shard_counts[shard])
		return error_malformed(err, "more examples are held out than there are");
	training_run->held_out += count;
	return 0;
}

static int hold_out(struct training_run *training_run, size_t total)
{
	const struct stored_head *head = &training_run->examples.head;
	struct slice strata = { (uint8_t *)training_run->strata,
				2 * head->class_count * sizeof(uint64_t) };
	json_t *fields = json_pack(
		"{ss sb sI sI}", "kind", "divide", "independent", head->independent, "seed",
		(json_int_t)training_run->options->seed, "total", (json_int_t)total);

	training_run->held_out = 0;
	return training_run_ask(training_run,
				(struct question){ fields, strata, .take = take_held_out });
}

/* Chance may leave too little to learn from, if there are few examples or few groups. */
int census_divide(struct training_run *training_run)
{
	int ret = hold_out(training_run, training_run->count);

	return !ret && 2 * training_run->held_out > training_run->count ?
		hold_out(training_run, 0) :
		ret;
}

int train_count_classes(size_t *count, struct training_session *session, struct error *err)
{
	struct training_run training_run = { session, .options = &(struct train_options){ "" },
					     .err = err };
	int ret = list_classes(&training_run, false);

	*count = training_run.examples.head.class_count;
	stored_head_release(&training_run.examples.head);
	json_decref(training_run.expected);
	return ret;
}
