// SPDX-License-Identifier: MIT
#include "ops/backbone_offer.h"

#include "catalog/features.h"
#include "ops/locate_photos.h"
#include "search/search.h"

#define FEATURE_LIMIT 1000000

static const struct struct_field request_fields[] = {
	FIELD_STRUCT(struct offer_request, view, &view_request_type),
	FIELD_BOOL(struct offer_request, fullest),
	FIELD_PATH(struct offer_request, path, .optional = true),
	FIELD_INT(struct offer_request, id, 0, INT64_MAX),
	FIELD_DIGEST(struct offer_request, digest),
};
static const struct struct_type request_type = STRUCT_TYPE(struct offer_request, request_fields);

static const struct struct_field offer_fields[] = {
	FIELD_COUNT(struct backbone_offer, photos),
	FIELD_DIGEST(struct backbone_offer, key),
	FIELD_TEXT(struct backbone_offer, model, .optional = true),
	FIELD_INT(struct backbone_offer, fit, FIT_DEFAULT, FIT_SQUASH),
	FIELD_INT(struct backbone_offer, feature_count, 0, FEATURE_LIMIT),
	FIELD_DIGEST(struct backbone_offer, example),
	FIELD_HALVES(struct backbone_offer, features, known_count),
	FIELD_BYTES(struct backbone_offer, calibration),
};

static int check_offer(const void *value, struct error *err)
{
	const struct backbone_offer *offer = value;

	if ((offer->photos && (!offer->model || !offer->feature_count)) ||
	    (offer->known_count && offer->known_count != offer->feature_count))
		return error_set(err, -EINVAL, "an offer has no model, or the wrong features");
	return 0;
}

static const struct struct_type offer_type =
	STRUCT_TYPE(struct backbone_offer, offer_fields, .check = check_offer);

int refuse_other_backbone(const struct backbone *own, struct error *err)
{
	return error_set(err, -EXDEV,
			 "its features are from another model, %s (fit %s), and cannot be "
			 "compared: see 'ndpipe model use --cluster'",
			 own->model, fit_name(own->fit));
}

/* Returns 1 or 0. A path counts only while it holds a photo. */
static int find_example(struct content *content, struct catalog *catalog,
			const struct offer_request *request, struct error *err)
{
	struct photo photo = { 0 };
	char path[PATH_MAX];
	int ret;

	if (request->path)
		ret = photo_find(catalog, &photo, request->path, err);
	else if (request->id)
		ret = photo_find_by_id(catalog, &photo, request->id, path, err);
	else
		return content_find(catalog, content, &request->digest, err);
	*content = photo.content;
	return ret > 0 ? !photo.deleted && content->id : ret;
}

/* Add the example's features, or failing that what the caller needs to compute them. */
static int add_example(struct backbone_offer *offer, struct operation_call *call,
		       const struct backbone *backbone, const struct offer_request *request,
		       struct error *err)
{
	struct catalog *catalog = call->ctx->catalog;
	struct bytes calibration = { 0 };
	struct content content = { 0 };
	const half *features;
	int ret = find_example(&content, catalog, request, err);

	if (ret > 0)
		ret = features_read(catalog, backbone, content.id, &features, err);
	if (ret < 0 && ret != ERROR_DAMAGED_FEATURES)
		return ret;
	offer->example = content.digest;
	if (ret > 0) {
		offer->known_count = backbone->feature_count;
		offer->features =
			pool_copy(call->pool, features, offer->known_count * sizeof(half));
		return 0;
	}
	if (!backbone->int8)
		return 0;
	ret = backbone_load_calibration(catalog, &backbone->key, &calibration, err);
	offer->calibration.data = pool_copy(call->pool, calibration.data, calibration.size);
	offer->calibration.size = calibration.size;
	bytes_release(&calibration);
	return MIN(ret, 0);
}

static int make_offer(struct backbone_offer *offer, struct operation_call *call,
		      const struct view *view, const struct offer_request *request,
		      struct error *err)
{
	const struct backbone *backbone = &view->layers[0].backbone;
	int64_t stale;
	int ret = request->fullest ? search_choose_backbone(view, &backbone, err) : 0;

	if (ret)
		return ret;
	/* Counting is slow, and of use only to a caller that chooses among stores. */
	offer->photos = 1;
	if (call->is_remote && !request->id)
		ret = backbone_coverage(view->catalog, backbone->id, &offer->photos, &stale, err);
	if (ret || !offer->photos)
		return ret;
	offer->key = backbone->key;
	offer->model = pool_copy_text(call->pool, backbone->model);
	offer->fit = backbone->fit;
	offer->feature_count = backbone->feature_count;
	if (request->fullest)
		ret = add_example(offer, call, backbone, request, err);
	return call->pool->failed ? error_memory(err) : ret;
}

static int run(struct operation_call *call, const void *argument, void *result, struct error *err)
{
	const struct offer_request *request = argument;
	struct label_item example = { .path = request->path };
	struct label_list list = { .items = &example, .count = 1 };
	struct view view;
	int ret = request->path ? gather_listed(call->ctx, &list, err) : 0;

	if (ret)
		return ret;
	ret = operation_open_view(call, &view, &request->view, err);
	if (!ret && view.layer_count)
		ret = make_offer(result, call, &view, request, err);
	return operation_close_view(call, &view, ret, err);
}

/* A photo that is named by its path has no features but those of the store that holds it. */
static int merge(void *total, const struct merge_input *input, struct error *err)
{
	const struct offer_request *request = input->request;
	struct backbone_offer *best = total;
	uint64_t most = 0;

	for (size_t i = 0; i < input->count; i++) {
		const struct backbone_offer *offer = input->results[i];
		uint64_t photos = 0;

		if (!offer->photos || (request->path && !offer->known_count))
			continue;
		for (size_t k = 0; k < input->count; k++) {
			const struct backbone_offer *other = input->results[k];

			if (digest_equal(&other->key, &offer->key))
				photos += other->photos;
		}
		if (photos > most || (photos == most && offer->known_count > best->known_count))
			*best = *offer;
		most = MAX(most, photos);
	}
	return 0;
}

const struct operation backbone_operation = {
	.name = "backbone",
	.callers = ROLES_IN_CHARGE,
	.answerers = ROLE_STORE,
	.request = &request_type,
	.result = &offer_type,
	.run = run,
	.merge = merge,
};
OPERATION_REGISTER(backbone_operation);
