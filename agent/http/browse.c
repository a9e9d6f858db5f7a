// SPDX-License-Identifier: MIT
/* The routes that find photos and show them. */
#include <inttypes.h>
#include <math.h>

#include "http/routes.h"
#include "http/stores.h"
#include "search/search.h"
#include "tasks/inventory.h"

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
static json_t *find_hints(const struct fleet *fleet)
{
	json_t *hints = json_array(), *most = NULL, *hint;
	size_t i;

	fleet_for_each(host, fleet)
		if (json_array_size(host_result(host, "hints")) > json_array_size(most))
			most = host_result(host, "hints");
	json_array_foreach(most, i, hint)
		if (json_is_string(hint) && !fleet_sum(fleet, "matched"))
			json_array_append(hints, hint);
	return hints;
}

static int check_head(const struct fleet *fleet, struct request *request, struct error *err)
{
	if (!fleet_check_present(fleet, err))
		return 0;
	return refuse(request, MHD_HTTP_NOT_FOUND, err, "%s", fleet->hosts->reason.message);
}

/*
 * Each store sends its first rows up to the page's end, and one more to tell whether there are any.
 * This takes over @fields and @data.
 */
static int list(struct fleet *fleet, struct request *request, json_t *fields, struct bytes *data,
		int64_t deepest, struct error *err)
{
	const struct query *query = &request->query;
	struct listing listing = { json_array(), query->offset,
				   MIN(query->offset + query->limit, deepest) };
	row_order *order = json_object_get(fields, "order") ? fleet_in_turn : fleet_best_first;
	int ret;

	data->failed |= json_object_update_new(fields,
					       json_pack("{ss sI sI}", "kind", "search", "limit",
							 (json_int_t)listing.end + 1, "top",
							 (json_int_t)query->top));
	ret = stores_ask(fleet, fields, data, false, err) ?:
		fleet_merge(fleet, order, take_row, &listing, err);
	ret = ret ?: check_head(fleet, request, err);
	if (!ret)
		ret = stores_reply(fleet, request,
				   json_pack("{sO sb so}", "photos", listing.photos, "more",
					     listing.seen > listing.end && listing.end < deepest,
					     "hints", find_hints(fleet)),
				   err);
	json_decref(listing.photos);
	return ret;
}

/* Call the store that holds the request's photo, and hear the start of its answer. Takes over @fields and @data. */
static int ask_holder(struct host **holder, struct fleet *fleet, struct request *request,
		      json_t *fields, struct bytes *data, struct error *err)
{
	int ret = stores_find(holder, fleet, request, request->query.host, err);

	fleet_for_each(host, fleet)
		host->spared = host != *holder;
	if (ret) {
		json_decref(fields);
		bytes_release(data);
		return ret;
	}
	ret = stores_ask(fleet, fields, data, false, err);
	fleet_for_each(host, fleet)
		host->spared = false;
	return ret ?: stores_failure(*holder, request, err);
}

static int put_example(struct bytes *out, struct fleet *fleet, struct request *request,
		       struct error *err)
{
	json_t *fields = json_pack("{ss sb sI}", "kind", "backbone", "fullest", true, "id",
				   (json_int_t)request->query.id);
	struct bytes data = { 0 };
	struct offer offer;
	struct host *holder;
	int ret;

	cargo_put_text(&data, NULL);
	cargo_put_digest(&data, &(struct digest){ 0 });
	ret = ask_holder(&holder, fleet, request, fields, &data, err);
	ret = ret ?: offer_take(&offer, &holder->cargo, err);
	if (ret)
		return ret;
	if (!offer.features.size)
		return error_set(err, ERROR_NO_SUCH_PHOTO, "there is no labelled photo %" PRId64,
				 request->query.id);
	cargo_put_digest(out, &offer.key);
	bytes_add(out, offer.features.data, offer.features.size);
	return 0;
}

int route_search(struct request *request, struct error *err)
{
	const struct query *query = &request->query;
	double min_score =
		isnan(query->min_score) ? query->id ? -1 : DEFAULT_MIN_SCORE : query->min_score;
	const char *order = query->label || query->id ? NULL : "newest";
	struct fleet fleet = { 0 };
	struct bytes data = { 0 };
	int ret;

	if (query->label && query->id)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err,
			      "a search takes 'label' or 'like', not both");
	if (query->host && !query->id)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err, "'host' goes with 'like' only");
	cargo_put_text(&data, query->head);
	cargo_put_text(&data, query->label);
	ret = stores_open(&fleet, request, ROLE_STORE, err);
	if (!ret && query->id)
		ret = put_example(&data, &fleet, request, err);
	if (ret)
		bytes_release(&data);
	else
		ret = list(&fleet, request,
			   json_pack("{sf sb ss*}", "min_score", min_score, "quick", true, "order",
				     order),
			   &data, ROW_LIMIT, err);
	fleet_release(&fleet);
	return ret;
}

int route_suggest(struct request *request, struct error *err)
{
	const char *head = request->query.head ?: DEFAULT_HEAD;
	struct fleet fleet = { 0 };
	struct bytes data = { 0 };
	int ret = blame_client(request, head_check_name(head, err)) ?:
		stores_open(&fleet, request, ROLE_STORE, err);

	if (!ret) {
		cargo_put_text(&data, NULL);
		cargo_put_text(&data, NULL);
		ret = list(&fleet, request, json_pack("{ss ss}", "order", "worth", "pupil", head),
			   &data, SUGGESTION_LIMIT, err);
	}
	fleet_release(&fleet);
	return ret;
}

int route_labels(struct request *request, struct error *err)
{
	json_t *sums = json_object();
	struct fleet fleet = { 0 };
	int ret = stores_open(&fleet, request, ROLE_STORE, err);

	ret = ret ?: stores_ask(&fleet, json_pack("{ss}", "kind", "inventory"), NULL, true, err);
	fleet_for_each(host, &fleet)
		if (!ret && inventory_add(sums, host_result(host, "labels")))
			ret = error_memory(err);
	if (!ret)
		ret = stores_reply(&fleet, request,
				   json_pack("{so sf}", "labels", inventory_list(json_incref(sums)),
					     "min_score", INVENTORY_MIN_SCORE),
				   err);
	json_decref(sums);
	fleet_release(&fleet);
	return ret;
}

/* Takes over @fields. */
static int ask_about_photo(struct host **holder, struct fleet *fleet, struct request *request,
			   json_t *fields, struct error *err)
{
	struct bytes data = { 0 };
	int ret = stores_open(fleet, request, ROLE_STORE, err);

	if (ret) {
		json_decref(fields);
		return ret;
	}
	cargo_put_number(&data, request->query.id);
	cargo_put_digest(&data, &request->query.sha256);
	return ask_holder(holder, fleet, request, fields, &data, err);
}

int route_photo(struct request *request, struct error *err)
{
	struct fleet fleet = { 0 };
	struct host *holder;
	int ret = ask_about_photo(
		&holder, &fleet, request,
		json_pack("{ss sI}", "kind", "row", "top", (json_int_t)request->query.top), err);

	ret = ret ?: cargo_take_row(&holder->cargo, &holder->row, err);
	ret = ret ?: reply_json(request, stores_describe_row(holder), err);
	fleet_release(&fleet);
	return ret;
}

/* Takes over @fields. */
static int show(struct request *request, json_t *fields, struct error *err)
{
	const struct query *query = &request->query;
	struct fleet fleet = { 0 };
	struct host *holder;
	int ret = ask_about_photo(&holder, &fleet, request, fields, err);

	if (!digest_equal(&query->sha256, &(struct digest){ 0 }))
		request->reply.caching = "private, max-age=86400, immutable";
	ret = ret ?:
		reply_bytes(request, "image/jpeg", holder->cargo.rest.data, holder->cargo.rest.size,
			    err);
	fleet_release(&fleet);
	return ret;
}

int route_thumbnail(struct request *request, struct error *err)
{
	return show(
		request,
		json_pack("{ss sI}", "kind", "thumbnail", "size", (json_int_t)request->query.size),
		err);
}

int route_copy(struct request *request, struct error *err)
{
	return show(request, json_pack("{ss sb}", "kind", "thumbnail", "copy", true), err);
}
