// SPDX-License-Identifier: MIT
#include "ops/teach/eval.h"

#include <stdlib.h>

#include "base/text.h"
#include "catalog/features.h"
#include "catalog/taught_labels.h"
#include "ingest/fill_activation_caches.h"
#include "ingest/trained_heads.h"
#include "ops/common_types.h"
#include "search/words.h"

/* Of a head whose classes are independent: the most labels that count as given to one photo. */
#define GIVEN_LIMIT ((size_t)100)

/* From here up, such a class is likelier to be there than not. */
#define SIGMOID_CUTOFF 0.5f

/* One label that a photo ought to get. */
struct expected_label {
	int64_t content;
	const char *path, *label;
};

struct scoring {
	struct operation_call *call;
	const struct eval_request *request;
	struct label_list list;

	struct backbone backbone, region_cache;
	struct trained_head trained; /* unless it is the model's classifier */
	const struct stored_head *stored;
	const struct head *head;

	struct expected_label *expected; /* by content, path and label */
	size_t expected_count;

	struct scoring_head described;
	struct scored_photo photo; /* the next record, with room for any photo's lists */
	float *features, *scores; /* of one photo */
};

static int load_head(struct scoring *scoring, struct error *err)
{
	const struct labeller *labeller = scoring->call->ctx->labeller;
	struct catalog *catalog = scoring->call->ctx->catalog;
	const char *name = scoring->request->head;
	int version = scoring->request->version, ret;

	scoring->stored = &labeller->base;
	scoring->head = &labeller->loaded.head;
	if (!strcmp(name, BASE_HEAD) && scoring->head->class_count && !version)
		return 0;
	scoring->stored = &scoring->trained.stored;
	scoring->head = &scoring->trained.head;
	ret = backbone_find(catalog, &scoring->backbone, &labeller->backbone.key, err);
	if (ret > 0)
		ret = trained_load(&scoring->trained, catalog, &scoring->backbone, name, version,
				   err);
	if (ret)
		return MIN(ret, 0);
	if (version)
		return error_set(
			err, -ENOENT,
			"%s has no version %d of the head '%s': see 'ndpipe model history'",
			labeller->backbone.model, version, name);
	return error_set(err, -ENOENT,
			 "%s has no trained head named '%s': run 'ndpipe train', or see --head",
			 labeller->backbone.model, name);
}

bool eval_covers(const char *head, const struct label_item *item)
{
	return !item->negative && !item->flagged && !strcmp(item->head ?: head, head);
}

static int compare_labels(const void *first, const void *second)
{
	const struct expected_label *a = first, *b = second;

	return text_compare_words(a->label, b->label);
}

static int compare_expected(const void *first, const void *second)
{
	const struct expected_label *a = first, *b = second;

	if (a->content != b->content)
		return ORDER(a->content, b->content);
	return strcmp(a->path, b->path) ?: compare_labels(a, b);
}

/* Another store may have labels that this one has not, so a remote caller gets every score. */
static int describe_head(struct scoring *scoring, struct error *err)
{
	const struct stored_head *stored = scoring->stored;
	struct expected_label *expected = scoring->expected;
	struct scoring_head *head = &scoring->described;
	struct memory_pool *pool = scoring->call->pool;
	bool *named = pool_calloc(pool, stored->class_count, sizeof(*named));
	bool all = scoring->call->is_remote;

	*head = (struct scoring_head){
		.independent = scoring->head->independent,
		.classes = stored->classes,
		.class_count = stored->class_count,
		.scored = pool_calloc(pool, stored->class_count, sizeof(*head->scored)),
	};
	if (pool->failed)
		return error_memory(err);
	qsort(expected, scoring->expected_count, sizeof(*expected), compare_labels);
	for (size_t i = 0; !all && i < scoring->expected_count; i++) {
		if (i && !compare_labels(&expected[i], &expected[i - 1]))
			continue;
		for (size_t c = 0; c < stored->class_count; c++)
			named[c] |= words_name_class(expected[i].label, &stored->classes[c]);
	}
	for (uint32_t c = 0; c < stored->class_count; c++)
		if (all || named[c])
			head->scored[head->scored_count++] = c;
	return 0;
}

static int list_expected(struct scoring *scoring, struct error *err)
{
	struct catalog_context *ctx = scoring->call->ctx;
	struct label_list *list = &scoring->list;
	int ret;

	scoring->expected =
		pool_calloc(scoring->call->pool, list->count, sizeof(*scoring->expected));
	if (!scoring->expected)
		return error_memory(err);
	ret = catalog_begin_read(ctx->catalog, err);
	for (size_t i = 0; !ret && i < list->count; i++) {
		const struct label_item *item = &list->items[i];
		struct expected_label label = { .path = item->path, .label = item->label };

		if (!eval_covers(scoring->stored->name, item))
			continue;
		ret = gather_content(ctx, list, item, false, &label.content, err);
		if (label.content)
			scoring->expected[scoring->expected_count++] = label;
	}
	ret = catalog_end(ctx->catalog, ret, err);
	if (!ret)
		ret = describe_head(scoring, err);
	qsort(scoring->expected, scoring->expected_count, sizeof(*scoring->expected),
	      compare_expected);
	return ret;
}

/* Labelling runs the tuned suffix only of a version that serves. */
static int run_suffix(struct scoring *scoring, struct error *err)
{
	struct operation_call *call = scoring->call;
	int64_t *contents = pool_calloc(call->pool, scoring->expected_count, sizeof(*contents));
	struct tuned_suffix suffix = { 0 };
	struct cache_fill fill = { .ctx = call->ctx,
				   .pool = &call->host->pool,
				   .split = &suffix.split,
				   .suffix = &suffix };
	size_t count = 0;
	int ret;

	if (!contents)
		return error_memory(err);
	for (size_t i = 0; i < scoring->expected_count; i++)
		if (!count || contents[count - 1] != scoring->expected[i].content)
			contents[count++] = scoring->expected[i].content;
	ret = suffix_load(&suffix, call->ctx->labeller->model, call->ctx->catalog,
			  scoring->stored->id, err);
	if (!ret)
		ret = cache_fill_run(&fill, contents, count, err);
	call->ctx->counts.bytes_read += fill.bytes_read;
	cache_fill_release(&fill);
	suffix_release(&suffix);
	return ret;
}

static int is_of_head(void *name, const struct taught *taught)
{
	return !taught->flagged && !strcmp(taught->head, name);
}

/* Fill in the record's ranking and scores. A softmax gives one label, unless it abstains. */
static void rank_classes(struct scoring *scoring, struct regions regions)
{
	const struct head *head = scoring->head;
	struct scored_photo *photo = &scoring->photo;

	head_score(head, scoring->scores, scoring->features, regions);
	photo->given = head_choose(head, photo->ranked, head->independent ? GIVEN_LIMIT : 1,
				   scoring->scores, scoring->features);
	/* The vocabulary has its own cut-offs, and other heads of sigmoids may have none. */
	while (head->independent && !head->classes && photo->given &&
	       photo->ranked[photo->given - 1].score < SIGMOID_CUTOFF)
		photo->given--;
	photo->ranked_count = head_rank(photo->ranked, MAX(photo->given, scoring->request->top),
					scoring->scores, head->class_count);
	for (size_t i = 0; i < photo->score_count; i++)
		photo->scores[i] = scoring->scores[scoring->described.scored[i]];
}

/* Returns 1, or 0 if the photo is refused. */
static int score_content(struct scoring *scoring, const struct expected_label *label,
			 struct error *err)
{
	struct catalog *catalog = scoring->call->ctx->catalog;
	struct regions regions;
	int ret =
		features_load(catalog, &scoring->backbone, label->content, scoring->features, err);

	if (!ret || ret == ERROR_DAMAGED_FEATURES) {
		label_list_refuse(&scoring->list, &(struct label_item){ .path = label->path },
				  scoring->trained.deep ?
					  "this version's trained blocks need the photo, which "
					  "cannot be read" :
					  "it has no sound features from this model");
		return 0;
	}
	if (ret < 0)
		return ret;
	ret = regions_read(&regions, catalog, &scoring->region_cache, label->content, err);
	if (ret)
		return ret;
	rank_classes(scoring, regions);
	ret = taught_visit_content(catalog, label->content, is_of_head,
				   (void *)scoring->stored->name, err);
	scoring->photo.taught = ret > 0;
	return ret < 0 ? ret : 1;
}

/* The labels from @first up to @end are those of the content that was just scored. */
static int emit_paths(struct scoring *scoring, const struct expected_label *first,
		      const struct expected_label *end, struct error *err)
{
	struct scored_photo *photo = &scoring->photo;
	const struct class_name *best = &scoring->stored->classes[photo->ranked->index];

	photo->right = false;
	for (const struct expected_label *label = first; label < end; label++)
		photo->right |= words_name_class(label->label, best);

	for (const struct expected_label *label = first; label < end;) {
		int ret;

		photo->path = label->path;
		photo->labels.count = 0;
		for (; label < end && !strcmp(label->path, photo->path); label++)
			if (!photo->labels.count || compare_labels(label, label - 1))
				photo->labels.words[photo->labels.count++] = (char *)label->label;
		ret = scoring->call->emit(scoring->call, photo, err);
		if (ret)
			return ret;
		photo->head = NULL;
	}
	return 0;
}

static int find_features(struct scoring *scoring, struct error *err)
{
	struct catalog_context *ctx = scoring->call->ctx;
	struct backbone *backbone = &scoring->backbone;
	int ret = backbone_find(ctx->catalog, backbone, &ctx->labeller->backbone.key, err);

	if (ret < 0)
		return ret;
	ret = trained_find_features(&scoring->trained, ctx->catalog, backbone, err);
	if (!ret && scoring->head->probes)
		ret = regions_find(ctx->catalog, &scoring->region_cache, backbone, err);
	return ret;
}

static int score_photos(struct scoring *scoring, struct error *err)
{
	const struct expected_label *first = scoring->expected, *next = first;
	const struct expected_label *end = first + scoring->expected_count;
	size_t classes = scoring->head->class_count;
	struct memory_pool *pool = scoring->call->pool;
	int ret;

	scoring->features = pool_calloc(pool, scoring->head->feature_count, sizeof(float));
	scoring->scores = pool_calloc(pool, classes, sizeof(float));
	scoring->photo = (struct scored_photo){
		.head = &scoring->described,
		.labels.words = pool_calloc(pool, scoring->expected_count, sizeof(char *)),
		.ranked = pool_calloc(pool, classes, sizeof(struct label)),
		.scores = pool_calloc(pool, classes, sizeof(float)),
		.score_count = scoring->described.scored_count,
	};
	if (pool->failed)
		return error_memory(err);
	for (ret = find_features(scoring, err); !ret && first < end; first = next) {
		while (next < end && next->content == first->content)
			next++;
		ret = score_content(scoring, first, err);
		if (ret > 0)
			ret = emit_paths(scoring, first, next, err);
	}
	return ret;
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
	struct scoring scoring = { .call = call, .request = request };
	int ret = call->is_remote ? 0 : load_head(&scoring, err);

	if (ret)
		goto out;
	ret = label_source_gather(ctx, &request->labels, LABELS_TO_EVALUATE, &scoring.list, err);
	if (!ret && call->is_remote)
		ret = load_head(&scoring, err);
	if (!ret)
		ret = list_expected(&scoring, err);
	if (!ret && scoring.trained.deep)
		ret = run_suffix(&scoring, err);
	if (ret)
		goto out;
	ret = catalog_begin_read(ctx->catalog, err);
	if (!ret)
		ret = score_photos(&scoring, err);
	ret = catalog_end(ctx->catalog, ret, err);
	result->version = scoring.stored->version;
	result->refused = scoring.list.refused;
out:
	label_list_release(&scoring.list);
	trained_release(&scoring.trained);
	return ret;
}

static int merge(void *answer, const struct merge_input *input, struct error *err)
{
	struct eval_result *total = answer;

	for (size_t i = 0; i < input->count; i++) {
		const struct eval_result *part = input->results[i];

		total->version = !i || total->version == part->version ? part->version : -1;
		struct_add_counts(eval_operation.result, total, part);
	}
	return 0;
}

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct eval_request, labels, &label_source_type),
	FIELD_HEAD(struct eval_request, head),
	FIELD_INT(struct eval_request, version, 0, INT_MAX),
	FIELD_INT(struct eval_request, top, 1, CLASS_LIMIT),
};
static const struct struct_type request_type = STRUCT_TYPE(struct eval_request, request_fields);

static const struct struct_field class_fields[] = {
	FIELD_TEXT(struct class_name, name),
	FIELD_TEXT(struct class_name, synonyms),
	FIELD_INT(struct class_name, synset, 0, UINT32_MAX),
};
static const struct struct_type class_type = STRUCT_TYPE(struct class_name, class_fields);

static const struct struct_field head_fields[] = {
	FIELD_BOOL(struct scoring_head, independent),
	FIELD_LIST(struct scoring_head, classes, class_count, &class_type, .most = CLASS_LIMIT),
	FIELD_ARRAY(struct scoring_head, scored, scored_count, .most = CLASS_LIMIT),
};

static int check_head(const void *value, struct error *err)
{
	const struct scoring_head *head = value;

	for (size_t i = 0; i < head->scored_count; i++)
		if (head->scored[i] >= head->class_count)
			return error_set(err, -EINVAL, "it scores a class that its head lacks");
	return 0;
}

static const struct struct_type head_type =
	STRUCT_TYPE(struct scoring_head, head_fields, .check = check_head);

static const struct struct_field label_fields[] = {
	FIELD_INT(struct label, index, 0, CLASS_LIMIT - 1),
	FIELD_FLOAT(struct label, score, 0, 1.001),
};
static const struct struct_type label_type = STRUCT_TYPE(struct label, label_fields);

static const struct struct_field photo_fields[] = {
	FIELD_POINTER(struct scored_photo, head, &head_type, .optional = true),
	FIELD_PATH(struct scored_photo, path),
	FIELD_WORDS(struct scored_photo, labels),
	FIELD_BOOL(struct scored_photo, right),
	FIELD_BOOL(struct scored_photo, taught),
	FIELD_LIST(struct scored_photo, ranked, ranked_count, &label_type, .most = CLASS_LIMIT),
	FIELD_INT(struct scored_photo, given, 0, GIVEN_LIMIT),
	FIELD_FLOATS(struct scored_photo, scores, score_count, .most = CLASS_LIMIT),
};

static int check_photo(const void *value, struct error *err)
{
	const struct scored_photo *photo = value;
	bool sound = photo->ranked_count && photo->given <= photo->ranked_count;

	for (size_t i = 0; i < photo->score_count; i++)
		sound &= photo->scores[i] >= 0 && photo->scores[i] <= 1.001f;
	return sound ? 0 : error_set(err, -EINVAL, "a photo's scores do not add up");
}

static const struct struct_type photo_type =
	STRUCT_TYPE(struct scored_photo, photo_fields, .check = check_photo);

static const struct struct_field result_fields[] = {
	FIELD_INT(struct eval_result, version, 0, INT_MAX),
	FIELD_COUNT(struct eval_result, refused),
};
static const struct struct_type result_type = STRUCT_TYPE(struct eval_result, result_fields);

const struct operation eval_operation = {
	.name = "eval",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.changes = true,
	.request = &request_type,
	.record = &photo_type,
	.result = &result_type,
	.run = evaluate,
	.merge = merge,
};
OPERATION_REGISTER(eval_operation);
