// SPDX-License-Identifier: MIT
#include "train/tags/names.h"

#include <stdlib.h>

#include "ingest/pinned_hub_commits.h"
#include "ingest/trained_heads.h"
#include "ingest/vocabulary_head.h"

/* The classes that the vocabulary lacks. */
struct new_names {
	struct class_name *classes; /* copies, which borrow their strings */
	size_t *places; /* among the head's classes */
	size_t count;
};

static int compute(float *directions, const struct new_names *names,
		   const struct catalog_context *ctx, const struct backbone *backbone,
		   const struct digest *weights, const struct thread_pool *pool, struct error *err)
{
	size_t width = backbone->feature_count;
	float *features = calloc(names->count * width, sizeof(float));
	struct word_request request = { .classes = names->classes,
					.count = names->count,
					.skips_unreadable = true,
					.pool = pool };
	const struct model *model = ctx->labeller ? ctx->labeller->model : NULL;
	struct model *own = NULL;
	int ret = features ? 0 : error_memory(err);

	if (!ret && !(model && digest_equal(&model->weights_digest, weights))) {
		ret = pin_open_unchanged(&own, ctx->catalog, backbone, weights, NULL, err);
		model = own;
	}
	if (!ret)
		ret = word_features_get(features, model, &request, err);
	for (size_t i = 0; !ret && i < names->count; i++)
		memcpy(directions + names->places[i] * width, features + i * width,
		       width * sizeof(float));
	model_close(own);
	free(features);
	return ret ? error_wrap(err, ret, "cannot read the labels' names") : 0;
}

/* *@scale stays NULL if there is no vocabulary. */
static int load_vocabulary(struct trained_head *vocabulary, struct word_scale **scale,
			   struct catalog *catalog, const struct backbone *backbone,
			   struct error *err)
{
	int ret = catalog_begin_read(catalog, err), version = 0;
	int64_t id;

	if (!ret)
		ret = version_find(catalog, backbone->id, BASE_HEAD, &version, &id, err);
	if (ret > 0 && version)
		ret = trained_load(vocabulary, catalog, backbone, BASE_HEAD, version, err);
	if (ret > 0 && version)
		ret = vocabulary_load_scale(scale, catalog, id, backbone->feature_count, err);
	return catalog_end(catalog, MIN(ret, 0), err);
}

int names_find_directions(float **directions, const struct stored_head *head,
			  const struct catalog_context *ctx, const struct backbone *backbone,
			  const struct thread_pool *pool, struct error *err)
{
	size_t width = backbone->feature_count;
	struct trained_head vocabulary = { 0 };
	struct new_names names = { 0 };
	struct word_scale *scale = NULL;
	int ret = load_vocabulary(&vocabulary, &scale, ctx->catalog, backbone, err);

	*directions = NULL;
	if (ret || !scale)
		goto out;
	*directions = calloc(head->class_count * width, sizeof(float));
	names.classes = calloc(head->class_count, sizeof(*names.classes));
	names.places = calloc(head->class_count, sizeof(*names.places));
	ret = *directions && names.classes && names.places ? 0 : error_memory(err);
	for (size_t i = 0; !ret && i < head->class_count; i++) {
		int64_t known = head_find_class(&vocabulary.stored, head->classes[i].name);

		if (known >= 0) {
			memcpy(*directions + i * width, vocabulary.head.weights + known * width,
			       width * sizeof(float));
		} else {
			names.classes[names.count] = head->classes[i];
			names.places[names.count++] = i;
		}
	}
	if (!ret && names.count)
		ret = compute(*directions, &names, ctx, backbone, &scale->weights, pool, err);
out:
	free(names.classes);
	free(names.places);
	free(scale);
	trained_release(&vocabulary);
	return ret;
}
