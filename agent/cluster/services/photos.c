// SPDX-License-Identifier: MIT
/* The services for those who review photos, which name them by their ids. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/copies.h"
#include "catalog/crash_notes.h"
#include "cluster/services/services.h"
#include "exchange/records.h"
#include "ingest/photo_bytes.h"
#include "ops/teach.h"

struct named_photo {
	int64_t id;
	struct photo photo;
	char path[PATH_MAX];
};

/* Take an id off @payload, and a digest that its photo must have unless that is zero. */
static int take_photo(struct named_photo *named, struct codec_reader *payload,
		      struct catalog *catalog, struct error *err)
{
	const struct photo *photo = &named->photo;
	struct digest digest;
	int ret;

	named->photo = (struct photo){ 0 };
	named->id = codec_take_number(payload, 1, INT64_MAX);
	codec_take_bytes(payload, &digest, sizeof(digest));
	ret = codec_check(payload, err) ?:
		photo_find_by_id(catalog, &named->photo, named->id, named->path, err);
	if (ret < 0)
		return ret;
	if (!ret || photo->deleted)
		return error_set(err, ERROR_NO_SUCH_PHOTO, "there is no photo %" PRId64, named->id);
	if (photo_problem(photo))
		return error_set(err, ERROR_NO_SUCH_PHOTO, "photo %" PRId64 " was skipped: %s",
				 named->id, photo_problem(photo));
	if (!digest_equal(&digest, &(struct digest){ 0 }) &&
	    !digest_equal(&digest, &photo->content.digest))
		return error_set(err, ERROR_NO_SUCH_PHOTO, "photo %" PRId64 " has changed",
				 named->id);
	return 0;
}

/* The row of each photo in @payload that is there. With @all, each must be. */
static int send_rows(struct call *call, struct codec_reader payload, bool all, struct error *err)
{
	struct catalog *catalog = call->ctx->catalog;
	struct parts parts = { call };
	struct named_photo named;
	struct view view = { 0 };
	struct row row;
	int ret = catalog_begin_read(catalog, err) ?: view_open(&view, catalog, NULL, NULL, err);

	while (!ret && codec_more(&payload)) {
		ret = take_photo(&named, &payload, catalog, err) ?:
								   view_row(&view, &row, &named.photo,
									    fields_count(call->request->fields, "top"), err);
		if (!ret)
			codec_put_row(&parts.records, &row);
		if (!ret || (ret == ERROR_NO_SUCH_PHOTO && !all))
			ret = parts_advance(&parts, err);
	}
	view_close(&view);
	return parts_end(&parts, catalog_end(catalog, ret, err), err);
}

int serve_row(struct call *call, struct error *err)
{
	return send_rows(call, call_payload(call), true, err);
}

/* Whether its copy shows all of it, with at least @side pixels on the longer side. */
static bool copy_suffices(const struct copy_design *design, const struct photo_facts *facts,
			  int64_t side)
{
	int64_t longer = MAX(facts->width, facts->height),
		shorter = MIN(facts->width, facts->height);

	return longer <= COPY_ASPECT_LIMIT * shorter && design->side * longer >= side * shorter;
}

/* Returns whether it has one that will do for @side; any will for 0. */
static int load_copy(struct bytes *copy, struct catalog *catalog, const struct content *content,
		     int64_t side, struct error *err)
{
	struct stored_design stored;
	int ret = design_find_newest(catalog, &stored, true, err);

	if (ret <= 0 || (side && !copy_suffices(&stored.design, &content->facts, side)))
		return MIN(ret, 0);
	return copy_load(catalog, &stored, content->id, copy, err);
}

/* The file is opened even if its copy will do, since that is what says whether it may be shown. */
static int load_picture(struct bytes *picture, struct call *call, const struct photo *photo,
			int64_t side, struct error *err)
{
	int ret = photo_check_readable(call->ctx, photo->path, err);

	if (!ret) {
		ret = load_copy(picture, call->ctx->catalog, &photo->content, side, err);
		if (ret)
			return MIN(ret, 0);
		if (!side)
			return error_set(err, ERROR_NO_SUCH_PHOTO, "%s has no compact copy",
					 photo->path);
		bytes_release(picture);
		ret = photo_read(picture, call->ctx, photo->path, NULL, err);
	}
	if (ret == -EXDEV || ret == -ENOENT || ret == -ENOTDIR || ret == -EACCES)
		return ERROR_NO_SUCH_PHOTO;
	return ret;
}

static int develop(struct call *call, const struct photo *photo, int side, struct error *err)
{
	struct bytes picture = { 0 };
	int ret = load_picture(&picture, call, photo, side, err);

	if (!ret) {
		crashes_suspect(&photo->content.digest);
		ret = thumbnail_make(&call->host->query_cache->thumbnailer, &call->result.data,
				     bytes_slice(&picture), side, err);
		crashes_suspect(NULL);
		if (ret)
			error_prefix(err, "%s", photo->path);
	}
	bytes_release(&picture);
	return ret;
}

int serve_thumbnail(struct call *call, struct error *err)
{
	bool as_stored = json_is_true(json_object_get(call->request->fields, "copy"));
	int64_t side = fields_number(call->request->fields, "size");
	struct codec_reader payload = call_payload(call);
	struct named_photo named;

	if (!as_stored && (side < THUMBNAIL_LEAST || side > THUMBNAIL_MOST))
		return error_malformed(err, "its size is out of range");
	return take_photo(&named, &payload, call->ctx->catalog, err) ?:
		as_stored ? load_picture(&call->result.data, call, &named.photo, 0, err) :
			    develop(call, &named.photo, (int)side, err);
}

/* Each has its digest, so that it is taught even while its file cannot be reached. */
static int list_label_items(struct label_list *label_list, json_t *refusals,
			    struct catalog *catalog, const char *label, struct codec_reader payload,
			    struct error *err)
{
	struct named_photo named;
	int ret = 0;

	while (!ret && codec_more(&payload)) {
		ret = take_photo(&named, &payload, catalog, err);
		if (!ret)
			ret = label_list_add(
				label_list,
				&(struct label_item){ named.path, label,
						      .digest = named.photo.content.digest },
				err);
		else if (ret == ERROR_NO_SUCH_PHOTO)
			ret = json_array_append_new(refusals,
						    json_pack("{sI so}", "id", (json_int_t)named.id,
							      "error",
							      records_string(err->message))) ?
				error_memory(err) :
				0;
	}
	return ret;
}

int serve_review(struct call *call, struct error *err)
{
	const json_t *fields = call->request->fields;
	struct codec_reader payload = call_payload(call);
	struct teach_options options = {
		.head = codec_take_head(&payload),
		.replace = json_is_true(json_object_get(fields, "replace")),
		.negative = json_is_true(json_object_get(fields, "negative")),
		.remove = json_is_true(json_object_get(fields, "remove")),
		.keywords = true,
	};
	const char *label = codec_take_text(&payload) ?: "";
	struct label_list label_list = { .source = "a request" };
	json_t *refusals = json_array();
	struct teach_counts counts;
	int ret = call_return(call, json_pack("{so}", "refusals", refusals), err) ?:
		codec_check(&payload, err);

	if (!ret && head_check_name(options.head ?: "", err))
		ret = ERROR_MALFORMED;
	ret = ret ?:
		    list_label_items(&label_list, refusals, call->ctx->catalog, label, payload, err);
	ret = ret ?: teach_label_items(call->ctx, &label_list, &options, &counts, err);
	ret = ret ?:
		    call_return(call,
				teach_describe(&counts, label_list.refused + json_array_size(refusals)),
				err);
	label_list_release(&label_list);
	return ret ?: send_rows(call, payload, false, err);
}
