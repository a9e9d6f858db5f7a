// SPDX-License-Identifier: MIT
/* A share's life, and its answers about which examples and classes it has. */
#include "train/share.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "exchange/records.h"
#include "train/coverage.h"
#include "train/deep/pupil.h"
#include "train/gate.h"
#include "train/learner.h"
#include "train/transit.h"

int share_open(struct share *share, const char *head, struct error *err)
{
	struct catalog *catalog = share->site->catalog;
	int ret;

	examples_init(&share->examples, 0);
	ret = catalog_begin_read(catalog, err) ?:
						 receipt_start(&share->receipt, catalog, head, err);
	ret = ret ?: examples_list(&share->examples, catalog, share->backbone, head, err);
	return catalog_end(catalog, ret, err);
}

void share_release(struct share *share)
{
	free(share->logits);
	json_decref(share->expected);
	pupil_destroy(share->pupil);
	learner_destroy(share->learner);
	receipt_release(&share->receipt);
	examples_release(&share->examples);
}

/* The lowest marks, padded with zeros to their @most if that is given, so that the size says nothing. */
static int list_marks(struct share *share, const struct parcel *question, struct parcel *answer,
		      struct error *err)
{
	const struct examples *examples = &share->examples;
	int most, ret = fields_unpack(question->fields, err, "{si}", "most", &most);
	size_t room = MAX(examples->count, (uint16_t)most);
	uint64_t *marks = ret ? NULL : bytes_extend(&answer->data, room * sizeof(*marks));

	if (!marks)
		return ret ?: error_memory(err);
	memset(marks, 0, room * sizeof(*marks));
	for (size_t i = 0; i < examples->count; i++)
		marks[i] = examples->items[i].mark;
	qsort(marks, examples->count, sizeof(*marks), compare_marks);
	answer->data.size = ((uint16_t)most ?: room) * sizeof(*marks);
	return 0;
}

static bool is_marked(const struct example *example, const struct bytes *marks)
{
	return marks->size &&
		bsearch(&example->mark, marks->data, marks->size / sizeof(example->mark),
			sizeof(example->mark), compare_marks);
}

static int drop_marked(struct share *share, const struct parcel *question, struct parcel *answer,
		       struct error *err)
{
	struct examples *examples = &share->examples;

	examples->taught = 0;
	for (size_t i = 0; i < examples->count; i++)
		if (!is_marked(&examples->items[i], &question->data))
			examples->items[examples->taught++] = examples->items[i];
	examples->count = examples->taught;
	return 0;
}

/* Once the examples that count on another share have been dropped. */
static int list_expected(struct share *share, struct error *err)
{
	struct catalog *catalog = share->site->catalog;
	int ret;

	if (share->expected)
		return 0;
	ret = catalog_begin_read(catalog, err);
	if (!ret)
		ret = coverage_list_expected(&share->expected, &share->examples, catalog, err);
	return catalog_end(catalog, ret, err);
}

static int fetch(struct share *share, const struct parcel *question, struct parcel *answer,
		 struct error *err)
{
	struct catalog *catalog = share->site->catalog;
	int ret = list_expected(share, err);

	if (ret)
		return ret;
	ret = share_extract(share, NULL, NULL, err) ?: catalog_begin_read(catalog, err);
	ret = ret ?: examples_fetch(&share->examples, catalog, share->backbone, share->memory, err);
	share->fetched = true;
	return catalog_end(catalog, ret, err);
}

/* Those that have a positive example. */
static int list_labels(struct share *share, const struct parcel *question, struct parcel *answer,
		       struct error *err)
{
	const struct stored_head *head = &share->examples.head;
	int ret = list_expected(share, err);
	uint32_t *found;
	json_t *labels;
	bool failed;

	if (ret)
		return ret;
	found = calloc(head->class_count + 1, sizeof(*found));
	labels = json_array();
	failed = !found;
	if (found)
		examples_find_classes(&share->examples, found);
	for (size_t i = 0; !failed && i < head->class_count; i++)
		failed = found[i] &&
			json_array_append_new(labels, records_string(head->classes[i].name));
	free(found);
	ret = parcel_add(answer,
			 json_pack("{so sO}", "labels", labels, "expected", share->expected), err);
	return failed ? error_memory(err) : ret;
}

static int compare_class_words(const void *first, const void *second)
{
	const struct class_name *const *a = first, *const *b = second;

	return text_compare_words((*a)->name, (*b)->name);
}

/* Takes over the classes of @shared. */
static int adopt_classes(struct examples *examples, struct stored_head *shared, struct error *err)
{
	const struct class_name **sorted = calloc(shared->class_count, sizeof(struct class_name *));
	uint32_t *numbers = calloc(examples->head.class_count + 1, sizeof(*numbers));
	struct stored_head *head = &examples->head;

	for (size_t i = 0; sorted && i < shared->class_count; i++)
		sorted[i] = &shared->classes[i];
	if (sorted && numbers) {
		qsort(sorted, shared->class_count, sizeof(struct class_name *),
		      compare_class_words);
		for (size_t i = 0; i < head->class_count; i++) {
			const struct class_name *own = &head->classes[i], **found;

			found = bsearch(&own, sorted, shared->class_count,
					sizeof(struct class_name *), compare_class_words);
			numbers[i] = found ? *found - shared->classes : NO_CLASS;
		}
		examples_renumber(examples, numbers);
		class_names_free(head->classes, head->class_count);
		head->classes = shared->classes;
		head->class_count = shared->class_count;
		*shared = (struct stored_head){ 0 };
	}
	free(numbers);
	free(sorted);
	return shared->classes ? error_memory(err) : 0;
}

static int complete_examples(struct share *share, int rival, bool has_trial, struct error *err)
{
	struct catalog *catalog = share->site->catalog;
	struct examples *examples = &share->examples;
	int ret = catalog_begin_read(catalog, err);

	if (!ret && share->fetched && examples->head.class_count == 1)
		ret = examples_add_contrast(examples, catalog, share->backbone, err);
	ret = ret ?: gate_acquaint(examples, catalog, share->backbone, rival, has_trial, err);
	return catalog_end(catalog, ret, err);
}

static int take_classes(struct share *share, const struct parcel *question, struct parcel *answer,
			struct error *err)
{
	struct examples *examples = &share->examples;
	struct stored_head shared = { 0 };
	int rival, has_trial, ret;
	uint64_t *strata;
	json_t *names;

	ret = fields_unpack(question->fields, err, "{so si sb}", "classes", &names, "rival", &rival,
			    "trial", &has_trial);
	ret = ret ?: classes_unpack(&shared, names, err) ?: adopt_classes(examples, &shared, err);
	stored_head_release(&shared);
	ret = ret ?: complete_examples(share, rival, has_trial, err);
	if (ret)
		return ret;

	strata = bytes_extend(&answer->data, 2 * examples->head.class_count * sizeof(*strata));
	if (strata)
		examples_count_strata(examples, memset(strata, 0, answer->data.size));
	return parcel_add(answer,
			  json_pack("{sI sI sI sI}", "taught", (json_int_t)examples->taught,
				    "several", (json_int_t)examples->several, "lacking",
				    (json_int_t)examples->lacking, "absent",
				    (json_int_t)examples->absent),
			  err);
}

static int divide(struct share *share, const struct parcel *question, struct parcel *answer,
		  struct error *err)
{
	struct examples *examples = &share->examples;
	json_int_t seed, total;
	int independent, ret;

	ret = fields_unpack(question->fields, err, "{sb sI sI}", "independent", &independent,
			    "seed", &seed, "total", &total);
	if (ret)
		return ret;
	if (!share->fetched || share->learner ||
	    question->data.size != 2 * examples->head.class_count * sizeof(uint64_t))
		return error_malformed(err, "the examples cannot be divided so");
	examples->head.independent = independent;
	examples_divide_blindly(examples, seed, total);
	examples_weigh(examples, (struct span){ 0, examples->count },
		       (const uint64_t *)question->data.data);
	return parcel_add(answer,
			  json_pack("{sI}", "held_out", (json_int_t)examples_held_out(examples)),
			  err);
}

/* If the solver has divided the examples itself, it says which are in its first fold. */
static int finish(struct share *share, const struct parcel *question, struct parcel *answer,
		  struct error *err)
{
	struct examples *examples = &share->examples;

	if (!examples->fold_count)
		examples_hold_out(examples, (const uint64_t *)question->data.data,
				  question->data.size / sizeof(uint64_t));
	if (share->pupil &&
	    parcel_add(answer,
		       json_pack("{sI sI}", "computed", (json_int_t)share->computed, "bytes_read",
				 (json_int_t)share->bytes_read),
		       err))
		return -ENOMEM;
	return receipt_list(&share->receipt, examples, err);
}

/* clang-format off */
static const struct {
	const char *kind;
	share_function *answer;
	enum share_stage earliest, latest, next;
} questions[] = {
	{ "marks",	list_marks,		SHARE_LISTED,	SHARE_LISTED,	SHARE_LISTED },
	{ "drop",	drop_marked,		SHARE_LISTED,	SHARE_LISTED,	SHARE_LISTED },
	{ "fetch",	fetch,			SHARE_LISTED,	SHARE_LISTED,	SHARE_FETCHED },
	{ "labels",	list_labels,		SHARE_LISTED,	SHARE_FETCHED,	SHARE_LISTED },
	{ "classes",	take_classes,		SHARE_LISTED,	SHARE_FETCHED,	SHARE_CLASSED },
	{ "examples",	share_send_examples,	SHARE_CLASSED,	SHARE_CLASSED,	SHARE_SPENT },
	{ "photos",	share_send_photos,	SHARE_CLASSED,	SHARE_CLASSED,	SHARE_SPENT },
	{ "divide",	divide,			SHARE_CLASSED,	SHARE_DIVIDED,	SHARE_DIVIDED },
	{ "sums",	share_sum,		SHARE_DIVIDED,	SHARE_DIVIDED,	SHARE_DIVIDED },
	{ "step",	share_step,		SHARE_DIVIDED,	SHARE_DIVIDED,	SHARE_DIVIDED },
	{ "trial",	share_try,		SHARE_DIVIDED,	SHARE_DIVIDED,	SHARE_TRIED },
	{ "loss",	share_lose,		SHARE_TRIED,	SHARE_TRIED,	SHARE_TRIED },
	{ "directions",	share_point,		SHARE_TRIED,	SHARE_TRIED,	SHARE_TRIED },
	{ "judge",	share_judge,		SHARE_TRIED,	SHARE_TRIED,	SHARE_SPENT },
	{ "finish",	finish,			SHARE_SPENT,	SHARE_SPENT,	SHARE_FINISHED },
};
/* clang-format on */

int share_answer(struct share *share, const struct parcel *question, struct parcel *answer,
		 struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(questions); i++) {
		int ret;

		if (strcmp(parcel_kind(question), questions[i].kind) != 0 ||
		    share->stage < questions[i].earliest || share->stage > questions[i].latest)
			continue;
		ret = questions[i].answer(share, question, answer, err);
		if (!ret)
			share->stage = MAX(share->stage, questions[i].next);
		return ret;
	}
	if (share->stage == SHARE_SPENT)
		return pupil_answer(share, question, answer, err);
	return error_malformed(err, "the question is unknown, or out of turn");
}
