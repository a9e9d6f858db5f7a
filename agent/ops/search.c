// SPDX-License-Identifier: MIT
#include "ops/search.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/activation_caches.h"
#include "ingest/base_head.h"
#include "ingest/vocabulary_head.h"
#include "kernels/cpu/vector.h"
#include "ops/backbone_offer.h"
#include "ops/common_types.h"
#include "search/search.h"

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct search_request, view, &view_request_type),
	FIELD_INT(struct search_request, kind, SEARCH_LABEL, SEARCH_WORTH_TEACHING),
	FIELD_FLOAT(struct search_request, min_score, -1, 1),
	FIELD_FLOAT(struct search_request, min_text_score, -1, 1),
	FIELD_FLOAT(struct search_request, min_tag_score, -1, 1),
	FIELD_INT(struct search_request, limit, 0, INT64_MAX),
	FIELD_INT(struct search_request, top, 0, CLASS_LIMIT),
	FIELD_TEXT(struct search_request, label, .optional = true, .most = LABEL_LENGTH_LIMIT),
	FIELD_STRUCT(struct search_request, text, &text_query_type),
	FIELD_TEXT(struct search_request, head, .optional = true, .check = head_check_name),
	FIELD_DIGEST(struct search_request, key),
	FIELD_HALVES(struct search_request, features, feature_count),
	FIELD_BOOL(struct search_request, approximate),
};

static int check_request(const void *value, struct error *err)
{
	const struct search_request *request = value;

	if ((request->kind == SEARCH_LABEL && !request->label) ||
	    (request->kind == SEARCH_WORTH_TEACHING && !request->head))
		return error_set(err, -EINVAL, "a search lacks its label or its head");
	return 0;
}

static const struct struct_type request_type =
	STRUCT_TYPE(struct search_request, request_fields, .check = check_request);

static const struct struct_field result_fields[] = {
	FIELD_BOOL(struct search_result, more),
	FIELD_COUNT(struct search_result, classes_matched),
	FIELD_COUNT(struct search_result, damaged),
	FIELD_COUNT(struct search_result, other_models),
	FIELD_COUNT(struct search_result, stale),
	FIELD_WORDS(struct search_result, hints, .most = SUGGESTION_COUNT),
	FIELD_BOOL(struct search_result, has_labels),
	FIELD_BOOL(struct search_result, reads_text),
	FIELD_BOOL(struct search_result, is_trained),
	FIELD_TEXT(struct search_result, model, .optional = true),
};
static const struct struct_type result_type = STRUCT_TYPE(struct search_result, result_fields);

void search_set_min_score(struct search_request *request, double given)
{
	double usual = request->kind == SEARCH_LIKE ? -1 : DEFAULT_MIN_SCORE;

	request->min_score = isnan(given) ? usual : given;
	request->min_text_score = isnan(given) ? WORD_CUTOFF : given;
	request->min_tag_score = isnan(given) ? TAG_CUTOFF : given;
}

bool search_advise_model(const struct search_result *result, bool in_cluster, struct error *advice)
{
	if (result->stale) {
		error_format(
			advice,
			"%s photo%s searched by label only, until '%s' has computed %s features",
			text_number(result->stale), result->stale == 1 ? " is" : "s are",
			in_cluster ? "ndpipe relabel --cluster DIR" : "ndpipe label",
			result->stale == 1 ? "its" : "their");
		return true;
	}
	if (!result->model || result->reads_text || result->classes_matched)
		return false;
	error_format(
		advice,
		"%s cannot read text: to search in any words, run 'ndpipe model use " DEFAULT_MODEL
		"%s",
		result->model, in_cluster ? " --cluster DIR'" : "' and then 'ndpipe label'");
	return true;
}

/* Mark the layers whose features the text can be compared with. */
static int find_text_layers(struct search *search, const struct text_query *text, struct error *err)
{
	const struct view *view = search->view;

	for (size_t i = 0; i < MIN(view->layer_count, 64); i++) {
		const struct stored_head *vocabulary = layer_vocabulary(&view->layers[i]);
		size_t width = view->layers[i].backbone.feature_count;
		struct word_scale *scale;
		int ret;

		if (!vocabulary || text->count != width + 1)
			continue;
		ret = vocabulary_load_scale(&scale, view->catalog, vocabulary->id, width, err);
		if (ret)
			return ret;
		search->text_layers |= (uint64_t)digest_equal(&scale->weights, &text->model) << i;
		free(scale);
	}
	if (view->layer_count && !search->text_layers)
		log_warning("only labels were searched here, since %s is not the other stores' "
			    "model: see 'ndpipe model use --cluster'",
			    view->layers->backbone.model);
	return 0;
}

static int search_by_words(struct search *search, const struct search_request *request,
			   struct error *err)
{
	const struct text_query *text = &request->text;
	struct head head = { .class_count = 1 };
	int ret = text->count ? find_text_layers(search, text, err) : 0;

	if (!ret && search->text_layers) {
		head.feature_count = text->count - 1;
		head.weights = (float *)text->values;
		head.bias = head.weights + head.feature_count;
		ret = word_head_prepare(&head, text->wordiness, err);
	}
	search->text = &head;
	search->min_text_score = (float)request->min_text_score;
	if (!ret)
		ret = search_word(search, request->label, err);
	search->text = NULL;
	free(head.probes);
	return ret;
}

/*
 * The backbone with @key, if that covers as many photos as any other does, as it may after a change
 * of model. NULL for a store with no features at all.
 */
static int match_backbone(const struct backbone **backbone, const struct view *view,
			  const struct digest *key, struct error *err)
{
	int64_t most, covered = 0, stale;
	const struct backbone *fullest;
	int ret = search_choose_backbone(view, &fullest, err);

	*backbone = NULL;
	for (size_t i = 0; i < view->layer_count; i++)
		if (digest_equal(key, &view->layers[i].backbone.key))
			*backbone = &view->layers[i].backbone;
	if (ret || *backbone == fullest)
		return ret;
	ret = backbone_coverage(view->catalog, fullest->id, &most, &stale, err);
	if (!ret && *backbone)
		ret = backbone_coverage(view->catalog, (*backbone)->id, &covered, &stale, err);
	if (!ret && covered < most)
		return refuse_other_backbone(fullest, err);
	return ret;
}

static int search_by_example(struct search *search, struct operation_call *call,
			     const struct search_request *request, struct error *err)
{
	const struct backbone *backbone;
	float *features;
	int ret = match_backbone(&backbone, search->view, &request->key, err);

	if (ret || !backbone)
		return ret;
	if (request->feature_count != backbone->feature_count)
		return error_malformed(err, "its example has the wrong number of features");
	features = pool_calloc(call->pool, request->feature_count, sizeof(*features));
	if (!features)
		return error_memory(err);
	cpu_from_half(features, request->features, request->feature_count);
	if (request->approximate && call->host->query_cache)
		search->sketches = &call->host->query_cache->sketches;
	return search_like(search, backbone, features, err);
}

static int fill_result(struct search_result *result, const struct search *search, const char *head,
		       struct memory_pool *pool, struct error *err)
{
	const struct view *view = search->view;
	struct word_list *hints = &result->hints;

	result->more = search->more;
	result->classes_matched = search->classes_matched;
	result->damaged = search->damaged;
	result->has_labels = view->name_count;
	hints->words = pool_calloc(pool, SUGGESTION_COUNT, sizeof(*hints->words));
	for (; hints->words && hints->count < search->suggestions.count; hints->count++)
		hints->words[hints->count] =
			pool_copy_text(pool, search->suggestions.best[hints->count].word);
	if (view->layer_count > 1 && search->text_layers == 1) { /* the model has been changed */
		int64_t covered, stale;
		int ret = backbone_coverage(view->catalog, view->layers->backbone.id, &covered,
					    &stale, err);

		if (ret)
			return ret;
		result->stale = stale;
	}
	if (view->layer_count) {
		struct backbone regions;
		int ret = regions_find(view->catalog, &regions, &view->layers->backbone, err);

		if (ret)
			return ret;
		result->reads_text = regions.id; /* the view may leave out the vocabulary */
		result->model = pool_copy_text(pool, view->layers->backbone.model);
		for (size_t i = 0; head && i < view->layers->head_count; i++)
			result->is_trained |= !strcmp(view->layers->heads[i].name, head);
	}
	return pool->failed ? error_memory(err) : 0;
}

static int emit_row(void *context, const struct row *row, struct error *err)
{
	struct operation_call *call = context;

	return call->emit(call, row, err);
}

static int run(struct operation_call *call, const void *argument, void *result, struct error *err)
{
	const struct search_request *request = argument;
	struct view view;
	struct search search = {
		.view = &view,
		.min_score = (float)request->min_score,
		.min_tag_score = (float)request->min_tag_score,
		.limit = request->limit,
		.top = request->top,
		.load_base_weights = base_head_load_weights,
		.report = emit_row,
		.context = call,
	};
	int ret = operation_open_view(call, &view, &request->view, err);

	if (ret)
		goto out;
	if (request->kind == SEARCH_LABEL)
		ret = search_by_words(&search, request, err);
	else if (request->kind == SEARCH_LIKE)
		ret = search_by_example(&search, call, request, err);
	else if (view.layer_count && request->kind == SEARCH_NEWEST)
		ret = search_newest(&search, err);
	else if (view.layer_count)
		ret = search_worth_teaching(&search, request->head, err);
	if (!ret)
		ret = fill_result(result, &search, request->head, call->pool, err);
	if (request->text.count && view.layer_count && !search.text_layers)
		((struct search_result *)result)->other_models = 1;
out:
	return operation_close_view(call, &view, ret, err);
}

/* The hints are those of the store that has the most. */
static int merge(void *total, const struct merge_input *input, struct error *err)
{
	struct search_result *result = total;

	for (size_t i = 0; i < input->count; i++) {
		const struct search_result *part = input->results[i];

		struct_add_counts(&result_type, result, part);
		result->more |= part->more;
		result->has_labels |= part->has_labels;
		result->reads_text |= part->reads_text;
		result->is_trained |= part->is_trained;
		result->model = result->model ?: part->model;
		if (part->hints.count > result->hints.count)
			result->hints = part->hints;
	}
	if (result->classes_matched)
		result->hints.count = 0;
	return 0;
}

/* Ids and doubts say nothing across stores, so for those kinds the stores take turns. */
static int order(const void *argument, struct ranked_record a, struct ranked_record b)
{
	const struct search_request *request = argument;
	const struct row *first = a.record, *second = b.record;

	if (request->kind == SEARCH_LABEL || request->kind == SEARCH_LIKE)
		return ORDER(second->match, first->match);
	return order_by_place(request, a, b);
}

const struct operation search_operation = {
	.name = "search",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &request_type,
	.record = &row_type,
	.result = &result_type,
	.run = run,
	.merge = merge,
	.order = order,
};
OPERATION_REGISTER(search_operation);
