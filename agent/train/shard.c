// SPDX-License-Identifier: MIT
/* A shard's life, and its answers about which examples and classes it has. */
#include "train/shard.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "exchange/records.h"
#include "train/data/coverage.h"
#include "train/finetune/finetune_worker.h"
#include "train/eval/gate.h"
#include "train/linear/sgd_worker.h"
#include "train/shard_codec.h"

int shard_open(struct shard *shard, const char *head, struct error *err)
{
	struct catalog *catalog = shard->ctx->catalog;
	int ret;

	examples_init(&shard->examples, 0);
	ret = catalog_begin_read(catalog, err) ?:
						 receipt_start(&shard->receipt, catalog, head, err);
	ret = ret ?: examples_list(&shard->examples, catalog, shard->backbone, head, err);
	return catalog_end(catalog, ret, err);
}

void shard_release(struct shard *shard)
{
	free(shard->logits);
	json_decref(shard->expected);
	finetune_worker_destroy(shard->finetune_worker);
	sgd_worker_destroy(shard->sgd_worker);
	receipt_release(&shard->receipt);
	examples_release(&shard->examples);
}

/* The lowest marks, padded with zeros to their @most if that is given, so that the size says nothing. */
static int list_marks(struct shard *shard, const struct message *question, struct message *answer,
		      struct error *err)
{
	const struct examples *examples = &shard->examples;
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

static int drop_marked(struct shard *shard, const struct message *question, struct message *answer,
		       struct error *err)
{
	struct examples *examples = &shard->examples;

	examples->taught = 0;
	for (size_t i = 0; i < examples->count; i++)
		if (!is_marked(&examples->items[i], &question->data))
			examples->items[examples->taught++] = examples->items[i];
	examples->count = examples->taught;
	return 0;
}

/* Once the examples that count on another share have been dropped. */
static int list_expected(struct shard *shard, struct error *err)
{
	struct catalog *catalog = shard->ctx->catalog;
	int ret;

	if (shard->expected)
		return 0;
	ret = catalog_begin_read(catalog, err);
	if (!ret)
		ret = coverage_list_expected(&shard->expected, &shard->examples, catalog, err);
	return catalog_end(catalog, ret, err);
}

static int fetch(struct shard *shard, const struct message *question, struct message *answer,
		 struct error *err)
{
	struct catalog *catalog = shard->ctx->catalog;
	int ret = list_expected(shard, err);

	if (ret)
		return ret;
	ret = shard_extract(shard, NULL, NULL, err) ?: catalog_begin_read(catalog, err);
	ret = ret ?: examples_fetch(&shard->examples, catalog, shard->backbone, shard->memory, err);
	shard->fetched = true;
	return catalog_end(catalog, ret, err);
}

/* Those that have a positive example. */
static int list_labels(struct shard *shard, const struct message *question, struct message *answer,
		       struct error *err)
{
	const struct stored_head *head = &shard->examples.head;
	int ret = list_expected(shard, err);
	uint32_t *found;
	json_t *labels;
	bool failed;

	if (ret)
		return ret;
	found = calloc(head->class_count + 1, sizeof(*found));
	labels = json_array();
	failed = !found;
	if (found)
		examples_find_classes(&shard->examples, found);
	for (size_t i = 0; !failed && i < head->class_count; i++)
		failed = found[i] &&
			json_array_append_new(labels, records_string(head->classes[i].name));
	free(found);
	ret = message_add(answer,
			  json_pack("{so sO}", "labels", labels, "expected", shard->expected), err);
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

static int complete_examples(struct shard *shard, int serving_version, bool has_trial,
			     struct error *err)
{
	struct catalog *catalog = shard->ctx->catalog;
	struct examples *examples = &shard->examples;
	int ret = catalog_begin_read(catalog, err);

	if (!ret && shard->fetched && examples->head.class_count == 1)
		ret = examples_add_contrast(examples, catalog, shard->backbone, err);
	ret = ret ?:
		gate_acquaint(examples, catalog, shard->backbone, serving_version, has_trial, err);
	return catalog_end(catalog, ret, err);
}

static int take_classes(struct shard *shard, const struct message *question, struct message *answer,
			struct error *err)
{
	struct examples *examples = &shard->examples;
	struct stored_head shared = { 0 };
	int serving_version, has_trial, ret;
	uint64_t *strata;
	json_t *names;

	ret = fields_unpack(question->fields, err, "{so si sb}", "classes", &names, "rival",
			    &serving_version, "trial", &has_trial);
	ret = ret ?: classes_unpack(&shared, names, err) ?: adopt_classes(examples, &shared, err);
	stored_head_release(&shared);
	ret = ret ?: complete_examples(shard, serving_version, has_trial, err);
	if (ret)
		return ret;

	strata = bytes_extend(&answer->data, 2 * examples->head.class_count * sizeof(*strata));
	if (strata)
		examples_count_strata(examples, memset(strata, 0, answer->data.size));
	return message_add(answer,
			   json_pack("{sI sI sI sI}", "taught", (json_int_t)examples->taught,
				     "several", (json_int_t)examples->several, "lacking",
				     (json_int_t)examples->lacking, "absent",
				     (json_int_t)examples->absent),
			   err);
}

static int divide(struct shard *shard, const struct message *question, struct message *answer,
		  struct error *err)
{
	struct examples *examples = &shard->examples;
	json_int_t seed, total;
	int independent, ret;

	ret = fields_unpack(question->fields, err, "{sb sI sI}", "independent", &independent,
			    "seed", &seed, "total", &total);
	if (ret)
		return ret;
	if (!shard->fetched || shard->sgd_worker ||
	    question->data.size != 2 * examples->head.class_count * sizeof(uint64_t))
		return error_malformed(err, "the examples cannot be divided so");
	examples->head.independent = independent;
	examples_divide_blindly(examples, seed, total);
	examples_weigh(examples, (struct span){ 0, examples->count },
		       (const uint64_t *)question->data.data);
	return message_add(answer,
			   json_pack("{sI}", "held_out", (json_int_t)examples_held_out(examples)),
			   err);
}

/* If the solver has divided the examples itself, it says which are in its first fold. */
static int finish(struct shard *shard, const struct message *question, struct message *answer,
		  struct error *err)
{
	struct examples *examples = &shard->examples;

	if (!examples->fold_count)
		examples_hold_out(examples, (const uint64_t *)question->data.data,
				  question->data.size / sizeof(uint64_t));
	if (shard->finetune_worker &&
	    message_add(answer,
			json_pack("{sI sI}", "computed", (json_int_t)shard->computed, "bytes_read",
				  (json_int_t)shard->bytes_read),
			err))
		return -ENOMEM;
	return receipt_list(&shard->receipt, examples, err);
}

/* clang-format off */
static const struct {
	const char *kind;
	shard_function *answer;
	enum shard_stage earliest, latest, next;
} questions[] = {
	{ "marks",	list_marks,		SHARD_LISTED,	SHARD_LISTED,	SHARD_LISTED },
	{ "drop",	drop_marked,		SHARD_LISTED,	SHARD_LISTED,	SHARD_LISTED },
	{ "fetch",	fetch,			SHARD_LISTED,	SHARD_LISTED,	SHARD_FETCHED },
	{ "labels",	list_labels,		SHARD_LISTED,	SHARD_FETCHED,	SHARD_LISTED },
	{ "classes",	take_classes,		SHARD_LISTED,	SHARD_FETCHED,	SHARD_CLASSED },
	{ "examples",	shard_send_examples,	SHARD_CLASSED,	SHARD_CLASSED,	SHARD_SPENT },
	{ "photos",	shard_send_photos,	SHARD_CLASSED,	SHARD_CLASSED,	SHARD_SPENT },
	{ "divide",	divide,			SHARD_CLASSED,	SHARD_DIVIDED,	SHARD_DIVIDED },
	{ "sums",	shard_sum,		SHARD_DIVIDED,	SHARD_DIVIDED,	SHARD_DIVIDED },
	{ "step",	shard_step,		SHARD_DIVIDED,	SHARD_DIVIDED,	SHARD_DIVIDED },
	{ "trial",	shard_try,		SHARD_DIVIDED,	SHARD_DIVIDED,	SHARD_TRIED },
	{ "loss",	shard_lose,		SHARD_TRIED,	SHARD_TRIED,	SHARD_TRIED },
	{ "directions",	shard_point,		SHARD_TRIED,	SHARD_TRIED,	SHARD_TRIED },
	{ "judge",	shard_judge,		SHARD_TRIED,	SHARD_TRIED,	SHARD_SPENT },
	{ "finish",	finish,			SHARD_SPENT,	SHARD_SPENT,	SHARD_FINISHED },
};
/* clang-format on */

int shard_answer(struct shard *shard, const struct message *question, struct message *answer,
		 struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(questions); i++) {
		int ret;

		if (strcmp(message_kind(question), questions[i].kind) != 0 ||
		    shard->stage < questions[i].earliest || shard->stage > questions[i].latest)
			continue;
		ret = questions[i].answer(shard, question, answer, err);
		if (!ret)
			shard->stage = MAX(shard->stage, questions[i].next);
		return ret;
	}
	if (shard->stage == SHARD_SPENT)
		return finetune_worker_answer(shard, question, answer, err);
	return error_malformed(err, "the question is unknown, or out of turn");
}
