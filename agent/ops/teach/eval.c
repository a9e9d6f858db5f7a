// SPDX-License-Identifier: MIT
#include "ops/teach/eval.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/features.h"
#include "ingest/trained_heads.h"
#include "ops/common_types.h"
#include "search/words.h"

/* One label that a photo ought to get. */
struct expected_label {
	int64_t content;
	const char *path;
	uint32_t name; /* an index into the result's names */
};

struct evaluation {
	struct catalog_context *ctx;
	struct memory_pool *pool;
	struct eval_result *result;
	struct label_list list;

	struct backbone backbone, region_cache;
	struct trained_head trained; /* unless it is the model's classifier */
	const struct stored_head *stored;
	const struct head *head;

	struct expected_label *expected; /* by content, path and name */
	size_t expected_count;
	float *features, *scores; /* of one photo */
};

static const struct struct_field cell_fields[] = {
	FIELD_COUNT(struct tally_cell, photos),
	FIELD_COUNT(struct tally_cell, hits),
};

static int check_cell(const void *value, struct error *err)
{
	const struct tally_cell *cell = value;

	return cell->hits <= cell->photos ? 0 : error_set(err, -EINVAL, "more hits than photos");
}

static const struct struct_type cell_type =
	STRUCT_TYPE(struct tally_cell, cell_fields, .check = check_cell);

/* Returns the index of @name, which is added if it is new. */
static int find_name(struct eval_result *result, const char *name, struct memory_pool *pool,
		     struct error *err)
{
	struct class_name *added;

	for (size_t i = result->name_count; i--;)
		if (text_same_words(result->names[i].name, name))
			return (int)i;
	added = pool_append(pool, result->names, result->name_count);
	if (added)
		added->name = pool_copy_text(pool, name);
	return pool->failed ? error_memory(err) : (int)result->name_count - 1;
}

/* Sort the confusions, and hand the tally's memory to @pool. Returns @status or the new error. */
static int finish_tally(struct tally *tally, struct memory_pool *pool, int status,
			struct error *err)
{
	tally_finish(tally);
	if (tally->cells)
		pool_adopt(pool, tally->cells);
	if (tally->confusions)
		pool_adopt(pool, tally->confusions);
	return !status && pool->failed ? error_memory(err) : status;
}

static int load_head(struct evaluation *evaluation, const char *name, struct error *err)
{
	const struct labeller *labeller = evaluation->ctx->labeller;
	struct catalog *catalog = evaluation->ctx->catalog;
	int ret;

	evaluation->stored = &labeller->base;
	evaluation->head = &labeller->loaded.head;
	if (!strcmp(name, BASE_HEAD) && evaluation->head->class_count)
		return 0;
	evaluation->stored = &evaluation->trained.stored;
	evaluation->head = &evaluation->trained.head;
	ret = backbone_find(catalog, &evaluation->backbone, &labeller->backbone.key, err);
	if (ret > 0)
		ret = trained_load(&evaluation->trained, catalog, &evaluation->backbone, name, 0,
				   err);
	if (ret)
		return MIN(ret, 0);
	return error_set(err, -ENOENT,
			 "%s has no trained head named '%s': run 'ndpipe train', or see --head",
			 labeller->backbone.model, name);
}

bool eval_covers(const char *head, const struct label_item *item)
{
	return !item->negative && !item->flagged && !strcmp(item->head ?: head, head);
}

static int compare_expected(const void *first, const void *second)
{
	const struct expected_label *a = first, *b = second;

	if (a->content != b->content)
		return ORDER(a->content, b->content);
	return strcmp(a->path, b->path) ?: ORDER(a->name, b->name);
}

static int list_expected(struct evaluation *evaluation, struct error *err)
{
	const struct stored_head *stored = evaluation->stored;
	struct eval_result *result = evaluation->result;
	struct label_list *list = &evaluation->list;

	for (size_t i = 0; i < list->count; i++) {
		struct expected_label label = { .path = list->items[i].path };
		int ret;

		if (!eval_covers(stored->name, &list->items[i]))
			continue;
		ret = gather_content(evaluation->ctx, list, &list->items[i], false, &label.content,
				     err);
		if (ret)
			return ret;
		if (!label.content)
			continue;
		ret = find_name(result, list->items[i].label, evaluation->pool, err);
		if (ret < 0)
			return ret;
		label.name = ret;
		evaluation->expected[evaluation->expected_count++] = label;
	}
	qsort(evaluation->expected, evaluation->expected_count, sizeof(*evaluation->expected),
	      compare_expected);

	for (size_t i = 0; i < result->name_count; i++) {
		bool known = false;

		for (size_t c = 0; !known && c < stored->class_count; c++)
			known = words_name_class(result->names[i].name, &stored->classes[c]);
		if (!known)
			log_warning(
				"the head '%s' has no class '%s', so those photos count as wrong",
				stored->name, result->names[i].name);
	}
	return tally_start(&result->tally, result->name_count, err);
}

/*
 * The labels from @first up to @end are those of one content. Each path counts once, and is right
 * if the best class is any of them.
 */
static int score_content(struct evaluation *evaluation, const struct expected_label *first,
			 const struct expected_label *end, struct error *err)
{
	struct eval_result *result = evaluation->result;
	const struct class_name *predicted;
	bool right = false, abstains;
	struct regions regions;
	struct label best;
	int ret = features_load(evaluation->ctx->catalog, &evaluation->backbone, first->content,
				evaluation->features, err);

	if (!ret || ret == ERROR_DAMAGED_FEATURES) {
		label_list_refuse(
			&evaluation->list, &(struct label_item){ .path = first->path },
			evaluation->trained.deep ?
				"this version has not labelled it yet: run 'ndpipe relabel'" :
				"it has no sound features from this model");
		return 0;
	}
	if (ret < 0)
		return ret;
	ret = regions_read(&regions, evaluation->ctx->catalog, &evaluation->region_cache,
			   first->content, err);
	if (ret)
		return ret;
	head_score(evaluation->head, evaluation->scores, evaluation->features, regions);
	abstains =
		!head_choose(evaluation->head, &best, 1, evaluation->scores, evaluation->features);
	predicted = &evaluation->stored->classes[best.index];
	for (const struct expected_label *label = first; label < end; label++)
		right |= words_name_class(result->names[label->name].name, predicted);

	for (const struct expected_label *label = first; label < end; label++) {
		if (label == first || strcmp(label->path, label[-1].path) != 0) {
			tally_count(&result->tally.overall, right);
			result->abstained += abstains;
		} else if (label->name == label[-1].name) {
			continue;
		}
		tally_count(&result->tally.cells[label->name], right);
		if (right)
			continue;
		ret = find_name(result, predicted->name, evaluation->pool, err);
		if (ret >= 0)
			ret = tally_confuse(&result->tally, label->name, ret, err);
		if (ret)
			return ret;
	}
	return 0;
}

static int score_photos(struct evaluation *evaluation, struct error *err)
{
	struct catalog_context *ctx = evaluation->ctx;
	struct memory_pool *pool = evaluation->pool;
	const struct expected_label *first, *next, *end;
	int ret;

	evaluation->expected = pool_calloc(pool, evaluation->list.count, sizeof(*first));
	evaluation->features = pool_calloc(pool, evaluation->head->feature_count, sizeof(float));
	evaluation->scores = pool_calloc(pool, evaluation->head->class_count, sizeof(float));
	if (pool->failed)
		return error_memory(err);
	ret = backbone_find(ctx->catalog, &evaluation->backbone, &ctx->labeller->backbone.key, err);
	if (ret < 0)
		return ret;
	ret = trained_find_features(&evaluation->trained, ctx->catalog, &evaluation->backbone, err);
	if (!ret && evaluation->head->probes)
		ret = regions_find(ctx->catalog, &evaluation->region_cache, &evaluation->backbone,
				   err);
	if (ret)
		return ret;
	ret = list_expected(evaluation, err);

	end = evaluation->expected + evaluation->expected_count;
	for (first = next = evaluation->expected; !ret && first < end; first = next) {
		while (next < end && next->content == first->content)
			next++;
		ret = score_content(evaluation, first, next, err);
	}
	return finish_tally(&evaluation->result->tally, pool, ret, err);
}

/*
 * On one machine, a missing head fails before any photo is computed. A store looks for the photos
 * first, since one that has none of them needs no head.
 */
static int evaluate(struct operation_call *call, const void *argument, void *answer,
		    struct error *err)
{
	const struct eval_request *request = argument;
	struct eval_result *result = answer;
	struct catalog_context *ctx = call->ctx;
	struct evaluation evaluation = { .ctx = ctx, .pool = call->pool, .result = result };
	int ret = call->is_remote ? 0 : load_head(&evaluation, request->head, err);

	if (ret)
		goto out;
	ret = label_source_gather(ctx, &request->labels, LABELS_TO_EVALUATE, &evaluation.list, err);
	if (!ret && call->is_remote)
		ret = load_head(&evaluation, request->head, err);
	if (ret)
		goto out;
	ret = catalog_begin_read(ctx->catalog, err);
	if (!ret)
		ret = score_photos(&evaluation, err);
	ret = catalog_end(ctx->catalog, ret, err);
	result->version = evaluation.stored->version;
	result->refused = evaluation.list.refused;
out:
	label_list_release(&evaluation.list);
	trained_release(&evaluation.trained);
	return ret;
}

/* Add one store's result to @total, whose tally has all of its classes, matching them by name. */
static int add_result(struct eval_result *total, const struct eval_result *part,
		      struct memory_pool *pool, struct error *err)
{
	uint32_t *indexes = pool_calloc(pool, part->name_count, sizeof(*indexes));
	struct tally *tally = &total->tally;

	if (!indexes)
		return error_memory(err);
	for (size_t i = 0; i < part->name_count; i++) {
		int index = find_name(total, part->names[i].name, pool, err);

		if (index < 0)
			return index;
		indexes[i] = index;
	}
	for (size_t i = 0; i < part->tally.class_count; i++)
		struct_add_counts(&cell_type, &tally->cells[indexes[i]], &part->tally.cells[i]);
	for (size_t i = 0; i < part->tally.confusion_count; i++) {
		const struct confusion *given = &part->tally.confusions[i];
		struct confusion *added = array_append(tally->confusions, tally->confusion_count);

		if (!added)
			return error_memory(err);
		*added = (struct confusion){ .actual = indexes[given->actual],
					     .predicted = indexes[given->predicted],
					     .photos = given->photos };
	}
	struct_add_counts(eval_operation.result, total, part);
	return 0;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct class_name *)a)->name, ((const struct class_name *)b)->name);
}

/* One result keeps the order of its classes. Those of several are sorted by name. */
static int merge(void *answer, const struct merge_input *input, struct error *err)
{
	struct eval_result *total = answer;
	int ret = 0;

	for (size_t i = 0; i < input->count; i++) {
		const struct eval_result *part = input->results[i];

		total->version = !i || total->version == part->version ? part->version : -1;
		for (size_t k = 0; ret >= 0 && k < part->tally.class_count; k++)
			ret = find_name(total, part->names[k].name, input->pool, err);
	}
	if (ret < 0)
		return ret;
	if (input->count > 1 && total->name_count)
		qsort(total->names, total->name_count, sizeof(*total->names), compare_names);
	ret = tally_start(&total->tally, total->name_count, err);
	for (size_t i = 0; !ret && i < input->count; i++)
		ret = add_result(total, input->results[i], input->pool, err);
	return finish_tally(&total->tally, input->pool, ret, err);
}

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct eval_request, labels, &label_source_type),
	FIELD_HEAD(struct eval_request, head),
};
static const struct struct_type request_type = STRUCT_TYPE(struct eval_request, request_fields);

static const struct struct_field name_fields[] = { FIELD_TEXT(struct class_name, name) };
static const struct struct_type name_type = STRUCT_TYPE(struct class_name, name_fields);

static const struct struct_field confusion_fields[] = {
	FIELD_INT(struct confusion, actual, 0, UINT32_MAX),
	FIELD_INT(struct confusion, predicted, 0, UINT32_MAX),
	FIELD_INT(struct confusion, photos, 0, UINT32_MAX),
};
static const struct struct_type confusion_type = STRUCT_TYPE(struct confusion, confusion_fields);

static const struct struct_field result_fields[] = {
	FIELD_INT(struct eval_result, version, 0, INT_MAX),
	FIELD_LIST(struct eval_result, names, name_count, &name_type,
		   .most = 2 * (int64_t)CLASS_LIMIT),
	FIELD_STRUCT(struct eval_result, tally.overall, &cell_type),
	FIELD_LIST(struct eval_result, tally.cells, tally.class_count, &cell_type),
	FIELD_LIST(struct eval_result, tally.confusions, tally.confusion_count, &confusion_type),
	FIELD_COUNT(struct eval_result, abstained),
	FIELD_COUNT(struct eval_result, refused),
};

static int check_result(const void *value, struct error *err)
{
	const struct eval_result *result = value;
	const struct tally *tally = &result->tally;
	bool sound = tally->class_count <= result->name_count &&
		result->abstained <= tally->overall.photos;

	for (size_t i = 0; i < tally->confusion_count; i++)
		sound &= MAX(tally->confusions[i].actual, tally->confusions[i].predicted) <
			result->name_count;
	return sound ? 0 : error_set(err, -EINVAL, "an evaluation does not add up");
}

static const struct struct_type result_type =
	STRUCT_TYPE(struct eval_result, result_fields, .check = check_result);

const struct operation eval_operation = {
	.name = "eval",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.result = &result_type,
	.run = evaluate,
	.merge = merge,
};
OPERATION_REGISTER(eval_operation);
