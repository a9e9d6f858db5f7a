// SPDX-License-Identifier: MIT
/* The routes that find photos and show them. */
#include <inttypes.h>

#include "exchange/rows.h"
#include "http/routes.h"
#include "http/routes/stores.h"
#include "ops/backbone_offer.h"
#include "ops/common_types.h"
#include "ops/photo.h"
#include "ops/search.h"

/* A search for the photos most worth teaching takes time in proportion to the rows. */
#define SUGGESTION_LIMIT 500

struct page {
	json_t *photos;
	int64_t start, end, seen;
};

static int add_to_page(void *context, struct host *host, const void *row, struct error *err)
{
	struct page *page = context;
	int64_t place = page->seen++;

	if (place < page->start || place >= page->end)
		return 0;
	if (json_array_append_new(page->photos, rows_describe(row, host_shown_name(host))))
		return error_memory(err);
	return 0;
}

/* The features of the photo that "like" names come from the store that holds it. */
static int find_example(struct search_request *search, struct peer_group *peer_group,
			struct request *request, struct error *err)
{
	struct offer_request wanted = { .fullest = true, .id = request->query.id };
	struct backbone_offer offer;
	struct peer_request call = { .operation = &backbone_operation,
				     .request = &wanted,
				     .result = &offer };
	int ret = stores_call_holder(peer_group, request, &call, err);

	if (ret)
		return ret;
	if (!offer.known_count)
		return error_set(err, ERROR_NO_SUCH_PHOTO, "there is no labelled photo %" PRId64,
				 wanted.id);
	search->key = offer.key;
	search->features = offer.features;
	search->feature_count = offer.known_count;
	return 0;
}

/* Each store sends its first rows up to the page's end, and one more to tell if there are any. */
static int reply_with_page(struct request *request, struct search_request *search, int64_t deepest,
			   struct error *err)
{
	const struct query *query = &request->query;
	struct page page = { .photos = json_array(),
			     .start = query->offset,
			     .end = MIN(query->offset + query->limit, deepest) };
	struct search_result result;
	struct peer_request call = { .operation = &search_operation,
				     .request = search,
				     .visit = add_to_page,
				     .context = &page,
				     .result = &result };
	struct peer_group peer_group = { 0 };
	json_t *hints;
	int ret = stores_open(&peer_group, request, ROLE_STORE, err);

	search->min_score = search_min_score(search->kind, query->min_score);
	search->limit = page.end + 1;
	search->top = query->top;
	if (!ret && search->kind == SEARCH_LIKE)
		ret = find_example(search, &peer_group, request, err);
	if (!ret)
		ret = stores_call(&peer_group, request, &call, err);
	if (!ret) {
		hints = json_array();
		for (size_t i = 0; i < result.hints.count; i++)
			json_array_append_new(hints, records_string(result.hints.words[i]));
		ret = stores_reply(&peer_group, request,
				   json_pack("{sO sb so}", "photos", page.photos, "more",
					     page.seen > page.end && page.end < deepest, "hints",
					     hints),
				   err);
	}
	json_decref(page.photos);
	peer_group_release(&peer_group);
	return ret;
}

int route_search(struct request *request, struct error *err)
{
	const struct query *query = &request->query;
	struct search_request search = { .view.head = query->head,
					 .kind = SEARCH_NEWEST,
					 .label = query->label,
					 .approximate = query->approximate };

	if (query->label && query->id)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err,
			      "a search takes 'label' or 'like', not both");
	if (query->host && !query->id)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err, "'host' goes with 'like' only");
	if (query->label)
		search.kind = SEARCH_LABEL;
	if (query->id)
		search.kind = SEARCH_LIKE;
	return reply_with_page(request, &search, ROW_LIMIT, err);
}

int route_suggest(struct request *request, struct error *err)
{
	struct search_request search = { .kind = SEARCH_WORTH_TEACHING,
					 .head = request->query.head ?: DEFAULT_HEAD };
	int ret = head_check_name(search.head, err);

	if (ret)
		return blame_client(request, ret);
	return reply_with_page(request, &search, SUGGESTION_LIMIT, err);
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
