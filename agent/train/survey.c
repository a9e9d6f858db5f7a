// SPDX-License-Identifier: MIT
/* The first step of a training: which shard has which examples, and what the classes are. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "train/data/coverage.h"
#include "train/training_run.h"

/* So many of each shard's lowest hashes show any overlap that matters, in a size that is fixed. */
#define SAMPLED_HASHES 256

/* In one shard. */
#define EXAMPLE_LIMIT ((size_t)1 << 28)

struct hashes_request {
	size_t lowest; /* so many, padded with zeros; or 0 for all */
};

static const struct struct_field hashes_fields[] = {
	FIELD_INT(struct hashes_request, lowest, 0, SAMPLED_HASHES),
};

static int list_hashes(struct shard *shard, const void *request, void *result, struct error *err)
{
	size_t lowest = ((const struct hashes_request *)request)->lowest;
	size_t count = shard->examples.count;
	uint64_t *hashes = pool_calloc(&shard->result_memory, MAX(count, lowest), sizeof(*hashes));

	if (!hashes)
		return error_memory(err);
	for (size_t i = 0; i < count; i++)
		hashes[i] = shard->examples.items[i].hash;
	qsort(hashes, count, sizeof(*hashes), compare_hashes);
	*(struct hash_list *)result =
		(struct hash_list){ .hashes = hashes, .count = lowest ?: count };
	return 0;
}

const struct shard_op list_hashes_op = {
	.name = "list_hashes",
	.request = &(const struct struct_type)STRUCT_TYPE(struct hashes_request, hashes_fields),
	.result = &hash_list_type,
	.run = list_hashes,
};

static int drop_examples(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct hash_list *dropped = request;
	struct examples *examples = &shard->examples;

	examples->taught = 0;
	for (size_t i = 0; i < examples->count; i++)
		if (!hashes_contain(dropped->hashes, dropped->count, examples->items[i].hash))
			examples->items[examples->taught++] = examples->items[i];
	examples->count = examples->taught;
	return 0;
}

const struct shard_op drop_examples_op = {
	.name = "drop_examples",
	.request = &hash_list_type,
	.run = drop_examples,
};

struct occurrence {
	uint64_t hash;
	size_t shard;
};

struct occurrences {
	struct occurrence *items;
	size_t count;
};

static int take_hashes(void *context, size_t shard, const void *value, struct error *err)
{
	struct occurrences *found = context;
	const struct hash_list *list = value;

	for (size_t i = 0; i < list->count && list->hashes[i]; i++) {
		struct occurrence *added = array_append(found->items, found->count);

		if (!added)
			return error_memory(err);
		*added = (struct occurrence){ .hash = list->hashes[i], .shard = shard };
	}
	return 0;
}

static int compare_occurrences(const void *first, const void *second)
{
	const struct occurrence *a = first, *b = second;

	return ORDER(a->hash, b->hash) ?: ORDER(a->shard, b->shard);
}

/* Leaves in @repeats, which starts empty, each hash that an earlier shard has too. */
static int find_repeats(struct training_run *run, struct occurrences *repeats, size_t lowest)
{
	struct shard_call call = {
		.op = &list_hashes_op,
		.request = &(struct hashes_request){ .lowest = lowest },
		.most = (lowest ?: EXAMPLE_LIMIT) * sizeof(uint64_t),
		.take = take_hashes,
		.context = repeats,
	};
	struct occurrence last = { 0 };
	int ret = session_call(run->session, &call, run->err);
	size_t count = repeats->count;

	if (ret || !count)
		return ret;
	qsort(repeats->items, count, sizeof(*repeats->items), compare_occurrences);
	repeats->count = 0;
	for (size_t i = 0; i < count; i++) {
		struct occurrence next = repeats->items[i];

		if (next.hash == last.hash && next.shard != last.shard)
			repeats->items[repeats->count++] = next;
		last = next;
	}
	return 0;
}

/* A photo that was taught on several shards stays with the first. */
static int drop_repeats(struct training_run *run)
{
	bool samples = run->options->method == METHOD_STATISTICS;
	struct occurrences repeats = { 0 };
	uint64_t *hashes;
	int ret = find_repeats(run, &repeats, samples ? SAMPLED_HASHES : 0);

	if (!ret && samples && repeats.count) {
		repeats.count = 0;
		ret = find_repeats(run, &repeats, 0);
	}
	hashes = calloc(repeats.count + 1, sizeof(*hashes));
	if (!ret && !hashes)
		ret = error_memory(run->err);
	for (size_t shard = 0; !ret && shard < run->session->count; shard++) {
		struct hash_list dropped = { .hashes = hashes };
		struct shard_call call = { .op = &drop_examples_op, .request = &dropped };

		for (size_t i = 0; i < repeats.count; i++)
			if (repeats.items[i].shard == shard)
				hashes[dropped.count++] = repeats.items[i].hash;
		if (dropped.count)
			ret = session_call_one(run->session, shard, &call, run->err);
	}
	run->report->repeated = repeats.count;
	free(hashes);
	free(repeats.items);
	return ret;
}

/* As in struct examples. */
struct fetch_result {
	size_t lacking, absent;
};

static const struct struct_field fetch_fields[] = {
	FIELD_INT(struct fetch_result, lacking, 0, EXAMPLE_LIMIT),
	FIELD_INT(struct fetch_result, absent, 0, EXAMPLE_LIMIT),
};

static int fetch_features(struct shard *shard, const void *request, void *result, struct error *err)
{
	struct catalog *catalog = shard->ctx->catalog;
	struct examples *examples = &shard->examples;
	int ret = coverage_list_expected(&shard->expected, examples, catalog, err);

	if (!ret)
		ret = shard_extract(shard, NULL, NULL, err);
	if (ret)
		return ret;
	ret = catalog_begin_read(catalog, err);
	if (!ret)
		ret = examples_fetch(examples, catalog, shard->backbone, shard->memory, err);
	shard->fetched = true;
	*(struct fetch_result *)result =
		(struct fetch_result){ .lacking = examples->lacking, .absent = examples->absent };
	return catalog_end(catalog, ret, err);
}

const struct shard_op fetch_features_op = {
	.name = "fetch_features",
	.result = &(const struct struct_type)STRUCT_TYPE(struct fetch_result, fetch_fields),
	.run = fetch_features,
	.next = SHARD_FETCHED,
};

static int take_fetched(void *context, size_t shard, const void *value, struct error *err)
{
	const struct fetch_result *result = value;
	struct examples *examples = context;

	if (result->absent > result->lacking)
		return error_malformed(err, "the counts of examples do not add up");
	examples->lacking += result->lacking;
	examples->absent += result->absent;
	return 0;
}

struct labels_result {
	struct word_list labels; /* that have a positive example */
	struct word_list expected;
	enum head_kind kind;
	int64_t kind_chosen;
	size_t photos, several; /* as in struct examples */
};

static const struct struct_field labels_fields[] = {
	FIELD_WORDS(struct labels_result, labels, .most = CLASS_LIMIT),
	FIELD_WORDS(struct labels_result, expected, .check = taught_check_label),
	FIELD_INT(struct labels_result, kind, HEAD_KIND_UNSET, HEAD_KIND_TAGS),
	FIELD_INT(struct labels_result, kind_chosen, 0, INT64_MAX),
	FIELD_INT(struct labels_result, photos, 0, EXAMPLE_LIMIT),
	FIELD_INT(struct labels_result, several, 0, EXAMPLE_LIMIT),
};

static int list_labels(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct stored_head *head = &shard->examples.head;
	uint32_t *found = pool_calloc(&shard->result_memory, head->class_count, sizeof(*found));
	struct labels_result *out = result;
	int ret = 0;

	if (!shard->fetched)
		ret = coverage_list_expected(&shard->expected, &shard->examples,
					     shard->ctx->catalog, err);
	if (ret)
		return ret;
	out->expected = shard->expected;
	out->kind = shard->kind;
	out->kind_chosen = shard->kind_chosen;
	out->photos = shard->examples.count;
	for (size_t i = 0; i < out->photos; i++)
		out->several += shard->examples.items[i].positives > 1;
	out->labels.words = pool_calloc(&shard->result_memory, head->class_count, sizeof(char *));
	if (!found || !out->labels.words)
		return error_memory(err);
	examples_find_classes(&shard->examples, found);
	for (size_t i = 0; i < head->class_count; i++)
		if (found[i])
			out->labels.words[out->labels.count++] = head->classes[i].name;
	return 0;
}

const struct shard_op list_labels_op = {
	.name = "list_shard_labels",
	.result = &(const struct struct_type)STRUCT_TYPE(struct labels_result, labels_fields),
	.run = list_labels,
	.latest = SHARD_FETCHED,
};

static int compare_spellings(const void *first, const void *second)
{
	const struct class_name *a = first, *b = second;

	return text_compare_words(a->name, b->name) ?: strcmp(a->name, b->name);
}

/*
 * A user's latest choice wins. Failing any, a store that has got its first labels from a correction
 * must not turn the others' classes into tags, so the earlier kinds in the enum win.
 */
static void agree_on_kind(struct training_run *run, const struct labels_result *result)
{
	bool is_default = !run->kind_chosen && !result->kind_chosen && result->photos;

	if (result->kind_chosen > run->kind_chosen ||
	    (is_default && (!run->examples.taught || result->kind < run->kind))) {
		run->kind = result->kind;
		run->kind_chosen = result->kind_chosen;
	}
	run->examples.taught += result->photos;
	run->examples.several += result->several;
}

/* Spellings that teaching would not tell apart are one class. They end in the catalog's order. */
static int take_labels(void *context, size_t shard, const void *value, struct error *err)
{
	const struct labels_result *result = value;
	struct training_run *run = context;
	struct stored_head *head = &run->examples.head;
	size_t kept = 1;
	int ret = classes_append(head, &result->labels, err);

	agree_on_kind(run, result);
	for (size_t i = 0; !ret && i < result->expected.count; i++)
		ret = word_list_add_copy(&run->expected, result->expected.words[i], err);
	if (ret || !head->class_count)
		return ret;
	qsort(head->classes, head->class_count, sizeof(*head->classes), compare_spellings);
	for (size_t i = 1; i < head->class_count; i++) {
		if (!text_same_words(head->classes[i].name, head->classes[kept - 1].name)) {
			head->classes[kept++] = head->classes[i];
		} else {
			free(head->classes[i].name);
			free(head->classes[i].synonyms);
		}
	}
	head->class_count = kept;
	qsort(head->classes, head->class_count, sizeof(*head->classes), compare_class_names);
	return head_choose_kind(head, run->examples.taught, run->examples.several, err);
}

static int list_classes(struct training_run *run, bool fetch)
{
	struct shard_call fetching = {
		.op = &fetch_features_op,
		.take = take_fetched,
		.context = &run->examples,
		.in_any_order = true,
	};
	struct shard_call listing = {
		.op = &list_labels_op,
		.most = 2UL * CLASS_LIMIT * (LABEL_LENGTH_LIMIT + 8),
		.take = take_labels,
		.context = run,
	};
	int ret = fetch ? session_call(run->session, &fetching, run->err) : 0;

	if (ret)
		return ret;
	stored_head_release(&run->examples.head);
	word_list_release(&run->expected);
	ret = session_call(run->session, &listing, run->err);
	run->examples.taught = run->examples.several = 0; /* they are counted again at last */
	return ret;
}

int train_count_classes(size_t *count, struct training_session *session, struct error *err)
{
	struct training_run run = { .session = session, .err = err };
	int ret = list_classes(&run, false);

	*count = run.examples.head.class_count;
	stored_head_release(&run.examples.head);
	word_list_release(&run.expected);
	return ret;
}

struct classes_request {
	struct word_list classes;
	int serving_version; /* its number, or 0 */
	bool has_validation; /* as in struct serving_version */
	bool adds_contrast;
};

struct classes_result {
	uint64_t *strata;
	size_t stratum_count, taught, several;
};

static const struct struct_field classes_request_fields[] = {
	FIELD_WORDS(struct classes_request, classes, .most = CLASS_LIMIT),
	FIELD_INT(struct classes_request, serving_version, 0, INT32_MAX),
	FIELD_BOOL(struct classes_request, has_validation),
	FIELD_BOOL(struct classes_request, adds_contrast),
};

static const struct struct_field classes_result_fields[] = {
	FIELD_ARRAY(struct classes_result, strata, stratum_count),
	FIELD_COUNT(struct classes_result, taught),
	FIELD_COUNT(struct classes_result, several),
};

static int set_classes(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct classes_request *in = request;
	struct catalog *catalog = shard->ctx->catalog;
	struct examples *examples = &shard->examples;
	struct classes_result *out = result;
	int ret;

	if (!in->classes.count)
		return error_malformed(err, "there are no classes");
	ret = examples_set_classes(examples, &in->classes, err);
	if (ret)
		return ret;
	ret = catalog_begin_read(catalog, err);
	if (!ret && shard->fetched && in->classes.count == 1 && in->adds_contrast)
		ret = examples_add_contrast(examples, catalog, shard->backbone, err);
	if (!ret && in->serving_version)
		ret = gate_note_earlier_use(examples, catalog, shard->backbone, in->serving_version,
					    in->has_validation, err);
	ret = catalog_end(catalog, ret, err);
	if (ret)
		return ret;

	out->taught = examples->taught;
	out->several = examples->several;
	out->stratum_count = 2 * in->classes.count;
	out->strata = pool_calloc(&shard->result_memory, out->stratum_count, sizeof(uint64_t));
	if (out->strata)
		examples_count_strata(examples, out->strata);
	return 0;
}

const struct shard_op set_classes_op = {
	.name = "set_classes",
	.request = &(const struct struct_type)STRUCT_TYPE(struct classes_request,
							  classes_request_fields),
	.result = &(const struct struct_type)STRUCT_TYPE(struct classes_result,
							 classes_result_fields),
	.run = set_classes,
	.latest = SHARD_FETCHED,
	.next = SHARD_CLASSIFIED,
};

static int take_counts(void *context, size_t shard, const void *value, struct error *err)
{
	const struct classes_result *result = value;
	struct training_run *run = context;
	uint64_t count = 0;

	if (result->stratum_count != 2 * run->examples.head.class_count)
		return error_malformed(err, "the examples are not counted");
	for (size_t i = 0; i < result->stratum_count; i++) {
		count += MIN(result->strata[i], EXAMPLE_LIMIT);
		run->strata[i] += result->strata[i];
	}
	if (count >= EXAMPLE_LIMIT || result->taught > count || result->several > result->taught)
		return error_malformed(err, "the counts of examples do not add up");
	run->shard_counts[shard] = count;
	run->count += count;
	run->examples.taught += result->taught;
	run->examples.several += result->several;
	return 0;
}

static int count_examples(struct training_run *run)
{
	struct examples *examples = &run->examples;
	struct classes_request request = {
		.serving_version = run->serving_version.stored.version,
		.has_validation = run->serving_version.has_validation,
		.adds_contrast = !run->learns_tags,
	};
	struct shard_call call = {
		.op = &set_classes_op,
		.request = &request,
		.most = 2 * examples->head.class_count * sizeof(*run->strata),
		.take = take_counts,
		.context = run,
	};
	struct word_list *names = &request.classes;
	int ret;

	run->strata = calloc(1, call.most);
	run->shard_counts = calloc(run->session->count, sizeof(*run->shard_counts));
	names->words = calloc(examples->head.class_count, sizeof(*names->words));
	ret = run->strata && run->shard_counts && names->words ? 0 : error_memory(run->err);
	for (; !ret && names->count < examples->head.class_count; names->count++)
		names->words[names->count] = examples->head.classes[names->count].name;
	if (!ret)
		ret = session_call(run->session, &call, run->err);
	free(names->words);
	if (ret)
		return ret;
	return head_choose_kind(&examples->head, examples->taught, examples->several, run->err);
}

/* A single class is a tag, and so are the independent classes of release 0.1.0. */
static bool suits_tags(const struct training_run *run)
{
	const struct stored_head *head = &run->examples.head;

	return !run->options->recipe.split &&
		(run->kind == HEAD_KIND_TAGS || head->class_count == 1 ||
		 (run->kind == HEAD_KIND_UNSET && head->independent));
}

int survey_examples(struct training_run *run)
{
	bool fetch = leaves_examples_in_place(run->options) || borrows_examples(run);
	struct stored_head *head = &run->examples.head;
	int ret = run->session->count > 1 ? drop_repeats(run) : 0;

	if (!ret)
		ret = list_classes(run, fetch);
	/* Tags stay in place. A single class needs a contrast, which is chosen by its features. */
	if (!ret && !fetch && (suits_tags(run) || head->class_count == 1)) {
		fetch = true;
		ret = list_classes(run, true);
	}
	run->learns_tags = fetch && suits_tags(run);
	text_copy(head->name, run->options->head);
	if (ret || !head->class_count)
		return ret;
	return count_examples(run);
}
