// SPDX-License-Identifier: MIT
/* The services that read a store's catalog: searching and exporting. */
#include <stdlib.h>

#include "catalog/cursors.h"
#include "catalog/features.h"
#include "cluster/services/services.h"
#include "exchange/records.h"
#include "search/search.h"
#include "ops/export.h"
#include "ops/locate_photos.h"

struct reading {
	struct parts parts;
	struct codec_reader payload; /* what is left of the request */
	struct view view;
};

typedef int reader(struct reading *reading, const json_t *fields, struct error *err);

/* A head that was taught on other stores alone is no reason to hold back this one's rows. */
static int read_catalog(struct call *call, struct codec_reader payload, const char *head,
			reader *read, struct error *err)
{
	struct reading reading = { { call }, payload };
	struct catalog *catalog = call->ctx->catalog;
	int ret = codec_check(&payload, err) ?: catalog_begin_read(catalog, err);

	ret = ret ?: view_open(&reading.view, catalog, NULL, head, err);
	if (ret == -ENOENT && reading.view.layer_count)
		ret = call_return_absent(call, err);
	ret = ret ?: read(&reading, call->request->fields, err);
	view_close(&reading.view);
	return parts_end(&reading.parts, catalog_end(catalog, ret, err), err);
}

static int read_by_head(struct call *call, reader *read, struct error *err)
{
	struct codec_reader payload = call_payload(call);
	const char *head = codec_take_head(&payload);

	return read_catalog(call, payload, head, read, err);
}

static int count_covered(const struct view *view, const struct backbone *backbone, int64_t *photos,
			 struct error *err)
{
	*photos = 0;
	if (!backbone)
		return 0;
	return backbone_coverage(view->catalog, backbone->id, photos, &(int64_t){ 0 }, err);
}

/* Returns 1 or 0. A path counts only while it holds a photo. */
static int find_example(struct reading *reading, int64_t id, struct content *content,
			struct error *err)
{
	const char *path = codec_take_path(&reading->payload);
	struct photo photo = { 0 };
	char found[PATH_MAX];
	struct digest digest;
	int ret;

	codec_take_bytes(&reading->payload, &digest, sizeof(digest));
	ret = codec_check(&reading->payload, err);
	if (ret || (!path && !id))
		return ret ?: content_find(reading->view.catalog, content, &digest, err);
	ret = path ? photo_find(reading->view.catalog, &photo, path, err) :
		     photo_find_by_id(reading->view.catalog, &photo, id, found, err);
	*content = photo.content;
	return ret > 0 ? !photo.deleted && content->id : ret;
}

static int put_calibration(struct bytes *out, struct catalog *catalog,
			   const struct backbone *backbone, bool wanted, struct error *err)
{
	struct bytes calibration = { 0 };
	int ret = backbone->int8 && wanted ?
		backbone_load_calibration(catalog, &backbone->key, &calibration, err) :
		0;

	codec_put_number(out, (int64_t)calibration.size);
	bytes_add(out, calibration.data, calibration.size);
	bytes_release(&calibration);
	return MIN(ret, 0);
}

static int make_offer(struct reading *reading, const json_t *fields, struct error *err)
{
	const struct view *view = &reading->view;
	const struct backbone *backbone = view->layer_count ? &view->layers[0].backbone : NULL;
	struct bytes *out = &reading->parts.call->result.data;
	bool fullest = json_is_true(json_object_get(fields, "fullest"));
	struct content content = { 0 };
	const half *features;
	int64_t photos;
	int ret = 0;

	if (fullest)
		ret = search_choose_backbone(view, &backbone, err);
	/* Counting is slow, and whoever names an id has no choice to make. */
	photos = !!backbone;
	if (!ret && !fields_number(fields, "id"))
		ret = count_covered(view, backbone, &photos, err);
	if (ret)
		return ret;
	codec_put_number(out, photos);
	if (!photos)
		return 0;
	ret = find_example(reading, fields_number(fields, "id"), &content, err);
	if (ret > 0)
		ret = features_read(view->catalog, backbone, content.id, &features, err);
	codec_put_digest(out, &backbone->key);
	codec_put_text(out, backbone->model);
	codec_put_number(out, backbone->fit);
	codec_put_number(out, (int64_t)backbone->feature_count);
	codec_put_digest(out, &content.digest);
	if (ret < 0 && ret != ERROR_DAMAGED_FEATURES)
		return ret;
	if (ret <= 0)
		return put_calibration(out, view->catalog, backbone, fullest, err);
	codec_put_number(out, 0);
	bytes_add(out, features, backbone->feature_count * sizeof(half));
	return 0;
}

int serve_backbone(struct call *call, struct error *err)
{
	struct codec_reader payload = call_payload(call);
	struct label_item example = { codec_take_path(&payload) };
	struct label_list label_list = { .items = &example, .count = !!example.path };

	return gather_listed(call->ctx, &label_list, err) ?:
		read_catalog(call, call_payload(call), NULL, make_offer, err);
}

static int refuse_backbone(const struct backbone *own, struct error *err)
{
	return error_set(
		err, -EXDEV,
		"its features are from another model, %s (fit %s), and cannot be compared: see 'ndpipe model use --cluster'",
		own->model, fit_name(own->fit));
}

/*
 * The backbone with the request's key, if that covers as many photos as any other does, as it may
 * after a change of model. NULL for a store with no features at all.
 */
static int match_backbone(struct reading *reading, const struct backbone **backbone,
			  struct error *err)
{
	const struct view *view = &reading->view;
	const struct backbone *fullest;
	int64_t most, covered;
	struct digest key;
	int ret;

	*backbone = NULL;
	codec_take_bytes(&reading->payload, &key, sizeof(key));
	for (size_t i = 0; i < view->layer_count; i++)
		if (digest_equal(&key, &view->layers[i].backbone.key))
			*backbone = &view->layers[i].backbone;
	ret = codec_check(&reading->payload, err) ?: search_choose_backbone(view, &fullest, err);
	if (ret || *backbone == fullest)
		return ret;
	ret = count_covered(view, fullest, &most, err);
	ret = ret ?: count_covered(view, *backbone, &covered, err);
	return ret || covered >= most ? ret : refuse_backbone(fullest, err);
}

static int search_by_likeness(struct reading *reading, struct search *search, struct error *err)
{
	const struct call *call = reading->parts.call;
	const struct backbone *backbone;
	int ret = match_backbone(reading, &backbone, err);
	float *features;

	if (ret || !backbone)
		return ret;
	if (json_is_true(json_object_get(call->request->fields, "quick")))
		search->sketches = &call->host->query_cache->sketches;
	features = calloc(backbone->feature_count, sizeof(*features));
	if (!features)
		return error_memory(err);
	features_take(&reading->payload, features, backbone->feature_count);
	ret = codec_check(&reading->payload, err) ?: search_like(search, backbone, features, err);
	free(features);
	return ret;
}

static int send_row(void *context, const struct row *row, const half *features, struct error *err)
{
	struct reading *reading = context;

	codec_put_row(&reading->parts.records, row);
	if (features)
		bytes_add(&reading->parts.records, features,
			  reading->view.layers[0].backbone.feature_count * sizeof(half));
	return parts_advance(&reading->parts, err);
}

static int send_hit(void *context, const struct row *row, struct error *err)
{
	return send_row(context, row, NULL, err);
}

static int list_photos(struct search *search, const json_t *fields, struct error *err)
{
	const char *taught_head = fields_text(fields, "pupil");

	if (!search->view->layer_count)
		return 0;
	if (!strcmp(fields_text(fields, "order"), "newest"))
		return search_newest(search, err);
	return head_check_name(taught_head, err) ? ERROR_MALFORMED :
						   search_worth_teaching(search, taught_head, err);
}

static int search_here(struct reading *reading, const json_t *fields, struct error *err)
{
	struct search search = {
		.view = &reading->view,
		.min_score = (float)json_number_value(json_object_get(fields, "min_score")),
		.limit = fields_count(fields, "limit"),
		.top = fields_count(fields, "top"),
		.report = send_hit,
		.context = reading,
	};
	const char *label = codec_take_text(&reading->payload);
	json_t *hints;
	int ret;

	if (label && strlen(label) > LABEL_LENGTH_LIMIT)
		return error_malformed(err, "its label is too long");
	if (json_object_get(fields, "order"))
		ret = list_photos(&search, fields, err);
	else
		ret = label ? search_word(&search, label, err) :
			      search_by_likeness(reading, &search, err);
	if (ret)
		return ret;
	hints = json_array();
	for (size_t i = 0; i < search.suggestions.count; i++)
		json_array_append_new(hints, records_string(search.suggestions.best[i].word));
	return call_return(reading->parts.call,
			   json_pack("{sI sb sI so}", "matched", (json_int_t)search.classes_matched,
				     "more", search.more, "skipped", (json_int_t)search.damaged,
				     "hints", hints),
			   err);
}

int serve_search(struct call *call, struct error *err)
{
	return read_by_head(call, search_here, err);
}

static int export_matching(struct reading *reading, struct export *export, struct error *err)
{
	const struct view *view = &reading->view;
	struct catalog_counts counts;
	struct digest key;
	int ret;

	codec_take_bytes(&reading->payload, &key, sizeof(key));
	ret = codec_check(&reading->payload, err);
	if (ret || !view->layer_count)
		return ret;
	if (digest_equal(&key, &view->layers[0].backbone.key))
		return export_features(export, err);
	ret = catalog_count(view->catalog, &counts, err);
	return ret || !counts.photos ? ret : refuse_backbone(&view->layers[0].backbone, err);
}

static int export_here(struct reading *reading, const json_t *fields, struct error *err)
{
	struct export export = { &reading->view, fields_count(fields, "top"), send_row, reading };
	json_int_t since;
	int64_t cursor;
	int features;
	int ret = fields_unpack(fields, err, "{sI sb}", "since", &since, "features", &features);

	ret = ret ?: photos_cursor(reading->view.catalog, &cursor, err);
	ret = ret ?: cursor_check(reading->view.catalog, since, err);
	if (!ret)
		ret = features ? export_matching(reading, &export, err) :
				 export_labels(&export, since, err);
	if (ret)
		return ret;
	return call_return(reading->parts.call,
			   json_pack("{sI sI}", "cursor", (json_int_t)cursor, "skipped",
				     (json_int_t) export.skipped),
			   err);
}

int serve_export(struct call *call, struct error *err)
{
	return read_by_head(call, export_here, err);
}

static int send_label_item(void *parts, const struct label_item *label_item, struct error *err)
{
	codec_put_taught(&((struct parts *)parts)->records, label_item);
	return parts_advance(parts, err);
}

static int list_taught(struct reading *reading, const json_t *fields, struct error *err)
{
	struct catalog *catalog = reading->view.catalog;
	struct call *call = reading->parts.call;
	struct codec_reader payload = call_payload(call);
	int64_t cursor;
	int ret = photos_cursor(catalog, &cursor, err) ?:
		export_taught(catalog, codec_take_head(&payload), send_label_item, &reading->parts,
			      err);

	return ret ?: call_return(call, json_pack("{sI}", "cursor", (json_int_t)cursor), err);
}

int serve_taught(struct call *call, struct error *err)
{
	return read_by_head(call, list_taught, err);
}
