// SPDX-License-Identifier: MIT
/* The routes that find photos and show them. */
#include <inttypes.h>
#include <math.h>

#include "exchange/rows.h"
#include "http/routes.h"
#include "http/routes/stores.h"
#include "ops/common_types.h"
#include "ops/photo.h"
#include "search/search.h"

/* A search for the photos most worth teaching takes time in proportion to the rows. */
#define SUGGESTION_LIMIT 500

struct listing {
	json_t *photos;
	int64_t start, end, seen;
};

static int take_row(struct host *host, void *context, struct error *err)
{
	struct listing *listing = context;
	int64_t place = listing->seen++;

	if (place < listing->start || place >= listing->end)
		return 0;
	return json_array_append_new(listing->photos, stores_describe_row(host)) ?
		error_memory(err) :
		0;
}

/* Of the store that has the most. */
static json_t *find_hints(const struct peer_group *peer_group)
{
	json_t *hints = json_array(), *most = NULL, *hint;
	size_t i;

	peer_group_for_each(host, peer_group)
		if (json_array_size(host_result(host, "hints")) > json_array_size(most))
			most = host_result(host, "hints");
	json_array_foreach(most, i, hint)
		if (json_is_string(hint) && !peer_group_sum(peer_group, "matched"))
			json_array_append(hints, hint);
	return hints;
}

static int check_head(const struct peer_group *peer_group, struct request *request,
		      struct error *err)
{
	if (!peer_group_check_present(peer_group, err))
		return 0;
	return refuse(request, MHD_HTTP_NOT_FOUND, err, "%s", peer_group->hosts->reason.message);
}

/*
 * Each store sends its first rows up to the page's end, and one more to tell whether there are any.
 * This takes over @fields and @data.
 */
static int list(struct peer_group *peer_group, struct request *request, json_t *fields,
		struct bytes *data, int64_t deepest, struct error *err)
{
	const struct query *query = &request->query;
	struct listing listing = { json_array(), query->offset,
				   MIN(query->offset + query->limit, deepest) };
	row_order *order =
		json_object_get(fields, "order") ? peer_group_in_turn : peer_group_best_first;
	int ret;

	data->failed |= json_object_update_new(fields,
					       json_pack("{ss sI sI}", "kind", "search", "limit",
							 (json_int_t)listing.end + 1, "top",
							 (json_int_t)query->top));
	ret = stores_ask(peer_group, fields, data, false, err) ?:
		peer_group_merge(peer_group, order, take_row, &listing, err);
	ret = ret ?: check_head(peer_group, request, err);
	if (!ret)
		ret = stores_reply(peer_group, request,
				   json_pack("{sO sb so}", "photos", listing.photos, "more",
					     listing.seen > listing.end && listing.end < deepest,
					     "hints", find_hints(peer_group)),
				   err);
	json_decref(listing.photos);
	return ret;
}

/*
 * Call the store that holds the request's photo, and hear the start of its answer. Takes over
 * @fields and @data.
 */
static int ask_holder(struct host **holder, struct peer_group *peer_group, struct request *request,
		      json_t *fields, struct bytes *data, struct error *err)
{
	int ret = stores_find(holder, peer_group, request, request->query.host, err);

	peer_group_for_each(host, peer_group)
		host->spared = host != *holder;
	if (ret) {
		json_decref(fields);
		bytes_release(data);
		return ret;
	}
	ret = stores_ask(peer_group, fields, data, false, err);
	peer_group_for_each(host, peer_group)
		host->spared = false;
	return ret ?: stores_failure(*holder, request, err);
}

static int put_example(struct bytes *out, struct peer_group *peer_group, struct request *request,
		       struct error *err)
{
	json_t *fields = json_pack("{ss sb sI}", "kind", "backbone", "fullest", true, "id",
				   (json_int_t)request->query.id);
	struct bytes data = { 0 };
	struct offer offer;
	struct host *holder;
	int ret;

	codec_put_text(&data, NULL);
	codec_put_digest(&data, &(struct digest){ 0 });
	ret = ask_holder(&holder, peer_group, request, fields, &data, err);
	ret = ret ?: offer_take(&offer, &holder->payload, err);
	if (ret)
		return ret;
	if (!offer.features.size)
		return error_set(err, ERROR_NO_SUCH_PHOTO, "there is no labelled photo %" PRId64,
				 request->query.id);
	codec_put_digest(out, &offer.key);
	bytes_add(out, offer.features.data, offer.features.size);
	return 0;
}

int route_search(struct request *request, struct error *err)
{
	const struct query *query = &request->query;
	double min_score =
		isnan(query->min_score) ? query->id ? -1 : DEFAULT_MIN_SCORE : query->min_score;
	const char *order = query->label || query->id ? NULL : "newest";
	struct peer_group peer_group = { 0 };
	struct bytes data = { 0 };
	int ret;

	if (query->label && query->id)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err,
			      "a search takes 'label' or 'like', not both");
	if (query->host && !query->id)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err, "'host' goes with 'like' only");
	codec_put_text(&data, query->head);
	codec_put_text(&data, query->label);
	ret = stores_open(&peer_group, request, ROLE_STORE, err);
	if (!ret && query->id)
		ret = put_example(&data, &peer_group, request, err);
	if (ret)
		bytes_release(&data);
	else
		ret = list(&peer_group, request,
			   json_pack("{sf sb ss*}", "min_score", min_score, "quick", true, "order",
				     order),
			   &data, ROW_LIMIT, err);
	peer_group_release(&peer_group);
	return ret;
}

int route_suggest(struct request *request, struct error *err)
{
	const char *head = request->query.head ?: DEFAULT_HEAD;
	struct peer_group peer_group = { 0 };
	struct bytes data = { 0 };
	int ret = blame_client(request, head_check_name(head, err)) ?:
		stores_open(&peer_group, request, ROLE_STORE, err);

	if (!ret) {
		codec_put_text(&data, NULL);
		codec_put_text(&data, NULL);
		ret = list(&peer_group, request,
			   json_pack("{ss ss}", "order", "worth", "pupil", head), &data,
			   SUGGESTION_LIMIT, err);
	}
	peer_group_release(&peer_group);
	return ret;
}

static int keep_row(void *context, struct host *host, const void *row, struct error *err)
{
	json_t **described = context;

	json_decref(*described);
	*described = rows_describe(row, host_shown_name(host));
	return *described ? 0 : error_memory(err);
}

int route_photo(struct request *request, struct error *err)
{
	const struct query *query = &request->query;
	struct photo_request photo = { .photo.id = query->id, .top = query->top };
	struct peer_group peer_group = { 0 };
	json_t *row = NULL;
	struct peer_request call = {
		.operation = &photo_operation, .request = &photo, .visit = keep_row, .context = &row
	};
	int ret = stores_open(&peer_group, request, ROLE_STORE, err);

	if (!ret)
		ret = stores_call_holder(&peer_group, request, &call, err);
	if (!ret && !row)
		ret = error_malformed(err, "it has no row");
	if (!ret)
		ret = reply_json(request, json_incref(row), err);
	json_decref(row);
	peer_group_release(&peer_group);
	return ret;
}

static int reply_with_picture(struct request *request, int side, struct error *err)
{
	const struct query *query = &request->query;
	struct thumbnail_request thumbnail = {
		.photo = { .id = query->id, .digest = query->sha256 }, .side = side
	};
	struct thumbnail_result result;
	struct peer_request call = { .operation = &thumbnail_operation,
				     .request = &thumbnail,
				     .result = &result };
	struct peer_group peer_group = { 0 };
	int ret = stores_open(&peer_group, request, ROLE_STORE, err);

	if (!ret)
		ret = stores_call_holder(&peer_group, request, &call, err);
	if (!digest_is_zero(&query->sha256))
		request->reply.caching = "private, max-age=86400, immutable";
	if (!ret)
		ret = reply_bytes(request, "image/jpeg", result.jpeg.data, result.jpeg.size, err);
	peer_group_release(&peer_group);
	return ret;
}

int route_thumbnail(struct request *request, struct error *err)
{
	return reply_with_picture(request, (int)request->query.size, err);
}

int route_copy(struct request *request, struct error *err)
{
	return reply_with_picture(request, 0, err);
}
