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
	struct photo_id id = { .id = codec_take_number(payload, 1, INT64_MAX) };

	named->id = id.id;
	codec_take_bytes(payload, &id.digest, sizeof(id.digest));
	if (payload->malformed)
		return codec_check(payload, err);
	return photo_find_shown(&named->photo, named->path, catalog, &id, err);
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
