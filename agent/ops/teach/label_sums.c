// SPDX-License-Identifier: MIT
#include "ops/teach/label_sums.h"

#include <stdlib.h>

#include "base/text.h"
#include "catalog/features.h"
#include "kernels/cpu/vector.h"
#include "ops/backbone_offer.h"
#include "ops/common_types.h"

struct listing {
	struct example_list *list;
	struct memory_pool *pool;
	struct error *err;
};

static int add_example(void *context, const struct taught *taught)
{
	const struct listing *listing = context;
	struct taught_example *added;

	if (taught->flagged)
		return 0;
	added = pool_append(listing->pool, listing->list->items, listing->list->count);
	if (added)
		*added = (struct taught_example){
			.content = taught->content,
			.digest = taught->digest,
			.label = pool_copy_text(listing->pool, taught->label),
			.negative = taught->negative,
		};
	return listing->pool->failed ? error_memory(listing->err) : 0;
}

int example_list_open(struct example_list *list, struct operation_call *call,
		      const struct examples_request *request, struct error *err)
{
	struct listing listing = { .list = list, .pool = call->pool, .err = err };
	const struct view *view = &list->view;
	int ret;

	*list = (struct example_list){ 0 };
	ret = operation_open_view(call, &list->view, &request->view, err);
	if (ret || !view->layer_count)
		return ret;
	ret = taught_visit(view->catalog, request->head, add_example, &listing, err);
	if (ret)
		return ret;
	for (size_t i = 0; i < view->layer_count; i++)
		if (digest_equal(&request->key, &view->layers[i].backbone.key))
			list->backbone = &view->layers[i].backbone;
	if (!list->backbone)
		return list->count ? refuse_other_backbone(&view->layers->backbone, err) : 0;
	list->direction = pool_calloc(call->pool, list->backbone->feature_count, sizeof(float));
	return list->direction ? 0 : error_memory(err);
}

int example_list_load(struct example_list *list, int64_t content, struct error *err)
{
	int ret = features_load(list->view.catalog, list->backbone, content, list->direction, err);

	if (ret > 0)
		features_to_direction(list->direction, list->backbone->feature_count);
	return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
}

/* Returns 1, or 0 if it has no sound features. */
static int emit_sampled(struct operation_call *call, struct example_list *list,
			enum summand_kind kind, int64_t content, const struct digest *digest,
			struct error *err)
{
	struct label_summand summand = { .kind = kind,
					 .digest = *digest,
					 .sum = { .label = "",
						  .count = 1,
						  .values = list->direction,
						  .width = list->backbone->feature_count } };
	int ret = example_list_load(list, content, err);

	if (ret <= 0)
		return ret;
	ret = call->emit(call, &summand, err);
	return ret ?: 1;
}

static int copy_digest(void *digest, const struct photo *photo)
{
	*(struct digest *)digest = photo->content.digest;
	return 1;
}

static int sample_photos(struct operation_call *call, struct example_list *list, struct error *err)
{
	struct catalog *catalog = list->view.catalog;
	int64_t *contents;
	size_t count;
	int ret = features_sample(catalog, list->backbone->id, NULL, LABEL_SAMPLE_SIZE, &contents,
				  &count, err);

	for (size_t i = 0; ret >= 0 && i < count; i++) {
		struct digest digest;

		ret = photos_visit_holding(catalog, contents[i], 1, copy_digest, &digest, err);
		if (ret > 0)
			ret = emit_sampled(call, list, SUMMAND_PHOTO, contents[i], &digest, err);
	}
	free(contents);
	return MIN(ret, 0);
}

static int compare_digests(const void *first, const void *second)
{
	const struct taught_example *a = first, *b = second;

	return memcmp(&a->digest, &b->digest, sizeof(a->digest));
}

/* It counts them too. */
static int sample_examples(struct operation_call *call, struct example_list *list,
			   struct label_sums_result *result, struct error *err)
{
	size_t sent = 0;

	qsort(list->items, list->count, sizeof(*list->items), compare_digests);
	for (size_t i = 0; i < list->count;) {
		const struct taught_example *first = &list->items[i];
		size_t labels = 0;
		int ret;

		for (; i < list->count && list->items[i].content == first->content; i++)
			labels += !list->items[i].negative;
		result->examples += labels > 0;
		result->several += labels > 1;
		if (!labels || sent == LABEL_SAMPLE_SIZE)
			continue;
		ret = emit_sampled(call, list, SUMMAND_EXAMPLE, first->content, &first->digest,
				   err);
		if (ret < 0)
			return ret;
		sent += ret;
	}
	return 0;
}

/* The examples of one label. */
struct label_run {
	const struct taught_example *first;
	size_t count;
};

static int compare_labels(const struct taught_example *a, const struct taught_example *b)
{
	return text_compare_words(a->label, b->label) ?: ORDER(a->negative, b->negative);
}

static int compare_by_label(const void *first, const void *second)
{
	const struct taught_example *a = first, *b = second;

	return compare_labels(a, b) ?: ORDER(a->content, b->content);
}

static int compare_commonest(const void *first, const void *second)
{
	const struct label_run *a = first, *b = second;

	return ORDER(b->count, a->count) ?: ORDER(a->first, b->first);
}

static int sum_labels(struct operation_call *call, struct example_list *list, struct error *err)
{
	size_t width = list->backbone->feature_count, run_count = 0;
	struct label_run *runs = pool_calloc(call->pool, list->count, sizeof(*runs));
	float *values = pool_calloc(call->pool, width, sizeof(*values));
	int ret = 0;

	if (call->pool->failed)
		return error_memory(err);
	qsort(list->items, list->count, sizeof(*list->items), compare_by_label);
	for (size_t i = 0; i < list->count; i++) {
		if (!i || compare_labels(&list->items[i], &list->items[i - 1]))
			runs[run_count++].first = &list->items[i];
		runs[run_count - 1].count++;
	}
	qsort(runs, run_count, sizeof(*runs), compare_commonest);

	for (size_t i = 0; !ret && i < MIN(run_count, LABEL_SUMS_LIMIT / width); i++) {
		struct label_summand summand = { .kind = SUMMAND_LABEL,
						 .sum = { .label = runs[i].first->label,
							  .negative = runs[i].first->negative,
							  .values = values,
							  .width = width } };

		memset(values, 0, width * sizeof(*values));
		for (size_t k = 0; k < runs[i].count; k++) {
			ret = example_list_load(list, runs[i].first[k].content, err);
			if (ret < 0)
				return ret;
			if (ret)
				cpu_add_scaled(values, list->direction, 1, width);
			summand.sum.count += ret;
		}
		ret = summand.sum.count ? call->emit(call, &summand, err) : 0;
	}
	return ret;
}

static int run(struct operation_call *call, const void *argument, void *answer, struct error *err)
{
	const struct examples_request *request = argument;
	struct label_sums_result *result = answer;
	struct example_list list;
	struct head_state state;
	int ret = example_list_open(&list, call, request, err);

	if (ret || !list.backbone)
		goto out;
	ret = sample_photos(call, &list, err);
	if (ret || !list.count)
		goto out;
	ret = head_state_find(list.view.catalog, &state, request->head, err);
	if (ret)
		goto out;
	result->kind = state.kind;
	result->kind_chosen = state.kind_chosen;
	ret = sample_examples(call, &list, result, err);
	if (!ret)
		ret = sum_labels(call, &list, err);
out:
	return operation_close_view(call, &list.view, ret, err);
}

/* The kind is the one that was chosen last. */
static int merge(void *answer, const struct merge_input *input, struct error *err)
{
	struct label_sums_result *total = answer;

	for (size_t i = 0; i < input->count; i++) {
		const struct label_sums_result *part = input->results[i];

		struct_add_counts(label_sums_operation.result, total, part);
		if (!total->kind || part->kind_chosen > total->kind_chosen) {
			total->kind = part->kind;
			total->kind_chosen = part->kind_chosen;
		}
	}
	return 0;
}

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct examples_request, view, &view_request_type),
	FIELD_TEXT(struct examples_request, head, .check = head_check_name),
	FIELD_DIGEST(struct examples_request, key),
};
const struct struct_type examples_request_type =
	STRUCT_TYPE(struct examples_request, request_fields);

static const struct struct_field sum_fields[] = {
	FIELD_TEXT(struct label_sum, label, .most = LABEL_LENGTH_LIMIT),
	FIELD_BOOL(struct label_sum, negative),
	FIELD_INT(struct label_sum, count, 1, (int64_t)1 << 48),
	FIELD_FLOATS(struct label_sum, values, width),
};
const struct struct_type label_sum_type = STRUCT_TYPE(struct label_sum, sum_fields);

static const struct struct_field summand_fields[] = {
	FIELD_INT(struct label_summand, kind, SUMMAND_EXAMPLE, SUMMAND_LABEL),
	FIELD_DIGEST(struct label_summand, digest),
	FIELD_STRUCT(struct label_summand, sum, &label_sum_type),
};
static const struct struct_type summand_type = STRUCT_TYPE(struct label_summand, summand_fields);

static const struct struct_field result_fields[] = {
	FIELD_INT(struct label_sums_result, kind, HEAD_KIND_UNSET, HEAD_KIND_TAGS),
	FIELD_INT(struct label_sums_result, kind_chosen, 0, INT64_MAX),
	FIELD_COUNT(struct label_sums_result, examples),
	FIELD_COUNT(struct label_sums_result, several),
};
static const struct struct_type result_type = STRUCT_TYPE(struct label_sums_result, result_fields);

const struct operation label_sums_operation = {
	.name = "label sums",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &examples_request_type,
	.record = &summand_type,
	.result = &result_type,
	.run = run,
	.merge = merge,
};
OPERATION_REGISTER(label_sums_operation);
