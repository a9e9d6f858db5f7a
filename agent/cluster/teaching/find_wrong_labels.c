// SPDX-License-Identifier: MIT
/*
 * It takes three calls: the stores agree on a backbone, send their sums and samples, and then judge
 * their own labels by the model that those add up to.
 */
#include "cluster/teaching/find_wrong_labels.h"

#include <stdlib.h>

#include "kernels/cpu/vector.h"
#include "ops/backbone_offer.h"

/* The photos with the lowest digests so far, in order. */
struct sample {
	struct sampled_photo {
		struct digest digest;
		float *direction;
	} photos[LABEL_SAMPLE_SIZE];
	size_t count;
};

struct summands {
	struct label_model *model;
	struct memory_pool *pool;
	struct sample examples, photos;
};

static int compare_digests(const struct digest *a, const struct digest *b)
{
	return memcmp(a, b, sizeof(*a));
}

static void sample_add(struct sample *sample, const struct label_summand *summand,
		       struct memory_pool *pool)
{
	struct sampled_photo *photos = sample->photos;
	size_t at = sample->count, size = summand->sum.width * sizeof(float);
	float *room;

	while (at && compare_digests(&photos[at - 1].digest, &summand->digest) > 0)
		at--;
	if (at == LABEL_SAMPLE_SIZE ||
	    (at && digest_equal(&photos[at - 1].digest, &summand->digest)))
		return;
	if (sample->count == LABEL_SAMPLE_SIZE)
		room = photos[--sample->count].direction;
	else
		room = pool_calloc(pool, 1, size);
	if (!room)
		return;
	memmove(&photos[at + 1], &photos[at], (sample->count++ - at) * sizeof(*photos));
	photos[at] = (struct sampled_photo){ .digest = summand->digest,
					     .direction = memcpy(room, summand->sum.values, size) };
}

static int add_summand(void *context, struct host *host, const void *record, struct error *err)
{
	const struct label_summand *summand = record;
	const struct label_sum *sum = &summand->sum;
	struct summands *summands = context;
	struct label_model *model = summands->model;
	struct memory_pool *pool = summands->pool;
	double most = summand->kind == SUMMAND_LABEL ? (double)sum->count : 1;

	/* Each direction has a length of 1, but for rounding. */
	if (sum->width != model->width || sum->count > UINT32_MAX ||
	    cpu_length(sum->values, sum->width) > 2 * most)
		return error_malformed(err, "a sum of features has the wrong size");
	if (summand->kind == SUMMAND_EXAMPLE)
		sample_add(&summands->examples, summand, pool);
	else if (summand->kind == SUMMAND_PHOTO)
		sample_add(&summands->photos, summand, pool);
	else if (pool_append(pool, model->sums, model->sum_count))
		struct_copy(&label_sum_type, &model->sums[model->sum_count - 1], sum, pool);
	return pool->failed ? error_memory(err) : 0;
}

static int compare_commonest(const void *first, const void *second)
{
	const struct label_sum *a = first, *b = second;

	return ORDER(b->count, a->count) ?: label_sum_compare(a, b);
}

/* Add up the stores' sums of each label, and keep the commonest labels. */
static void merge_sums(struct label_model *model)
{
	struct label_sum *sums = model->sums;
	size_t kept = 1;

	if (!model->sum_count)
		return;
	qsort(sums, model->sum_count, sizeof(*sums), label_sum_compare);
	for (size_t i = 1; i < model->sum_count; i++) {
		if (label_sum_compare(&sums[i], &sums[kept - 1])) {
			sums[kept++] = sums[i];
			continue;
		}
		sums[kept - 1].count += sums[i].count;
		cpu_add_scaled(sums[kept - 1].values, sums[i].values, 1, model->width);
	}
	qsort(sums, kept, sizeof(*sums), compare_commonest);
	model->sum_count = MIN(kept, LABEL_SUMS_LIMIT / model->width);
	qsort(sums, model->sum_count, sizeof(*sums), label_sum_compare);
}

/* A head that has no kind is taken for tags if a fifth of its examples have several labels. */
static bool is_exclusive(const struct label_model *model, const struct label_sums_result *result)
{
	size_t classes = 0;

	for (size_t i = 0; i < model->sum_count; i++)
		classes += !model->sums[i].negative;
	if (classes < 2 || result->kind == HEAD_KIND_TAGS)
		return false;
	return result->kind == HEAD_KIND_CLASSES || 5 * result->several < result->examples;
}

/* Classes are told from each other, and tags from the library's other photos too. */
static int fit_model(struct summands *summands, const struct label_sums_result *result,
		     struct error *err)
{
	const struct sample *examples = &summands->examples, *photos = &summands->photos;
	struct label_model *model = summands->model;
	size_t width = model->width, count;
	float *rows;

	merge_sums(model);
	model->exclusive = is_exclusive(model, result);
	count = examples->count + (model->exclusive ? 0 : photos->count);
	rows = pool_calloc(summands->pool, count, width * sizeof(float));
	model->axes = pool_calloc(summands->pool, 1 + FIT_AXIS_LIMIT, width * sizeof(float));
	if (summands->pool->failed)
		return error_memory(err);
	if (!count) { /* the stores then only count their labels */
		model->sum_count = 0;
		model->axes_size = width;
		return 0;
	}
	for (size_t i = 0; i < count; i++) {
		const struct sampled_photo *photo = i < examples->count ?
			&examples->photos[i] :
			&photos->photos[i - examples->count];

		memcpy(rows + i * width, photo->direction, width * sizeof(float));
	}
	return label_model_fit(model, rows, count, err);
}

static int make_model(struct peer_group *peer_group, struct wrong_labels_request *request,
		      struct error *err)
{
	struct summands *summands = pool_calloc(&peer_group->pool, 1, sizeof(*summands));
	struct label_sums_result result;
	struct peer_request call = { .operation = &label_sums_operation,
				     .request = &request->examples,
				     .visit = add_summand,
				     .context = summands,
				     .result = &result };
	int ret;

	if (!summands)
		return error_memory(err);
	summands->model = &request->model;
	summands->pool = &peer_group->pool;
	ret = peer_group_call(peer_group, &call, err);
	if (ret)
		return ret;
	return fit_model(summands, &result, err);
}

int peer_group_find_wrong_labels(struct peer_group *peer_group,
				 struct wrong_labels_request *request, record_visitor *visit,
				 void *context, struct wrong_labels_result *result,
				 struct error *err)
{
	struct offer_request wanted = { .view = request->examples.view, .fullest = true };
	struct backbone_offer offer;
	struct peer_request call = { .operation = &backbone_operation,
				     .request = &wanted,
				     .result = &offer };
	int ret = peer_group_call(peer_group, &call, err);

	*result = (struct wrong_labels_result){ 0 };
	if (ret || !offer.photos || !offer.feature_count)
		return ret;
	request->examples.key = offer.key;
	request->model = (struct label_model){ .width = offer.feature_count };
	ret = make_model(peer_group, request, err);
	if (ret)
		return ret;
	call = (struct peer_request){ .operation = &wrong_labels_operation,
				      .request = request,
				      .visit = visit,
				      .context = context,
				      .result = result };
	return peer_group_call(peer_group, &call, err);
}
