// SPDX-License-Identifier: MIT
/* The routes that find photos and show them. */
#include <inttypes.h>

#include "base/text.h"
#include "cluster/teaching/find_wrong_labels.h"
#include "cluster/text_query.h"
#include "exchange/records.h"
#include "http/routes.h"
#include "http/routes/stores.h"
#include "ops/backbone_offer.h"
#include "ops/common_types.h"
#include "ops/photo.h"
#include "ops/search.h"

/* A search for the photos most worth teaching takes time in proportion to the rows. */
#define SUGGESTION_LIMIT 500

/* The features of the photo that "like" names come from the store that holds it. */
static int find_example(struct search_request *search, struct request *request, struct error *err)
{
	struct offer_request wanted = { .fullest = true, .id = request->query.id };
	struct backbone_offer offer;
	struct peer_request call = { .operation = &backbone_operation,
				     .request = &wanted,
				     .result = &offer };
	int ret = stores_call_holder(request, &call, err);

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

static int find_text(struct search_request *search, struct request *request, struct error *err)
{
	int ret = stores_open(request, ROLE_STORE, err);

	if (ret)
		return ret;
	ret = text_query_find(&request->stores, &(struct text_search){ .search = search }, err);
	if (ret == ERROR_NOTHING_THERE) /* the search itself will say so */
		return 0;
	if (ret == -EBADMSG) /* a damaged tokenizer, and not a photo that the client has sent */
		request->reply.status = MHD_HTTP_INTERNAL_SERVER_ERROR;
	return ret == ERROR_BAD_TEXT ? blame_client(request, ret) : ret;
}

/* Why some photos were not compared with the words as a text; or NULL. */
static json_t *describe_notice(const struct search_request *search,
			       const struct search_result *result, bool in_cluster)
{
	struct error advice;

	if (result->other_models)
		return json_sprintf("only labels were searched on %s store%s with another model: "
				    "see 'ndpipe model use --cluster'",
				    text_number(result->other_models),
				    text_plural(result->other_models));
	if (search->kind == SEARCH_LABEL && search_advise_model(result, in_cluster, &advice))
		return records_string(advice.message);
	return NULL;
}

/* Each store sends its first rows up to the page's end, and one more to tell if there are any. */
static int reply_with_page(struct request *request, struct search_request *search, int64_t deepest,
			   struct error *err)
{
	const struct query *query = &request->query;
	struct row_page page = { .photos = pool_adopt_json(&request->memory, json_array()),
				 .start = query->offset,
				 .end = MIN(query->offset + query->limit, deepest) };
	struct search_result result;
	struct peer_request call = { .operation = &search_operation,
				     .request = search,
				     .visit = row_page_add,
				     .context = &page,
				     .result = &result };
	json_t *hints, *notice;
	int ret = 0;

	search_set_min_score(search, query->min_score);
	if (query->labels_only) /* a photo has only the tags that pass the cut-off */
		search->min_tag_score = MAX(search->min_tag_score, TAG_CUTOFF);
	search->limit = page.end + 1;
	search->top = query->top;
	if (search->kind == SEARCH_LIKE)
		ret = find_example(search, request, err);
	else if (search->kind == SEARCH_LABEL && !query->labels_only)
		ret = find_text(search, request, err);
	if (!ret)
		ret = stores_call(request, &call, err);
	if (ret)
		return ret;
	notice = describe_notice(search, &result, stores_cluster(request));
	hints = json_array();
	for (size_t i = 0; i < result.hints.count; i++)
		json_array_append_new(hints, records_string(result.hints.words[i]));
	return stores_reply(request,
			    json_pack("{sO sb so so*}", "photos", page.photos, "more",
				      page.seen > page.end && page.end < deepest, "hints", hints,
				      "notice", notice),
			    err);
}

/* Blanks around the words would be tokens of their own, and change the scores. */
static int take_words(struct search_request *search, struct request *request, struct error *err)
{
	char *words = pool_copy_text(&request->memory, request->query.label);

	if (!words)
		return error_memory(err);
	search->kind = SEARCH_LABEL;
	search->label = text_trim(words);
	if (!*search->label)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err, "'label' has no words");
	return 0;
}

int route_search(struct request *request, struct error *err)
{
	const struct query *query = &request->query;
	struct search_request search = { .view.head = query->head,
					 .kind = SEARCH_NEWEST,
					 .approximate = query->approximate };
	int ret;

	if (query->label && query->id)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err,
			      "a search takes 'label' or 'like', not both");
	if (query->host && !query->id)
		return refuse(request, MHD_HTTP_BAD_REQUEST, err, "'host' goes with 'like' only");
	ret = query->label ? take_words(&search, request, err) : 0;
	if (ret)
		return ret;
	if (query->id)
		search.kind = SEARCH_LIKE;
	return reply_with_page(request, &search, ROW_LIMIT, err);
}

static int add_wrong_label(void *context, struct host *host, const void *wrong, struct error *err)
{
	struct row_page *page = context;
	int64_t place = page->seen++;

	if (place < page->start || place >= page->end)
		return 0;
	if (json_array_append_new(page->photos, wrong_label_describe(wrong, host_shown_name(host))))
		return error_memory(err);
	return 0;
}

static int reply_with_wrong_labels(struct request *request, const char *head, struct error *err)
{
	const struct query *query = &request->query;
	struct row_page page = { .photos = pool_adopt_json(&request->memory, json_array()),
				 .start = query->offset,
				 .end = MIN(query->offset + query->limit, ROW_LIMIT) };
	struct wrong_labels_request wanted = { .examples.head = head,
					       .limit = page.end + 1,
					       .top = query->top };
	struct wrong_labels_result result;
	int ret = stores_open(request, ROLE_STORE, err);

	if (!ret)
		ret = peer_group_find_wrong_labels(&request->stores, &wanted, add_wrong_label,
						   &page, &result, err);
	if (ret)
		return ret;
	return stores_reply(request,
			    json_pack("{sO sb s[]}", "photos", page.photos, "more",
				      page.seen > page.end && page.end < ROW_LIMIT, "hints"),
			    err);
}

int route_suggest(struct request *request, struct error *err)
{
	struct search_request search = { .kind = SEARCH_WORTH_TEACHING,
					 .head = request->query.head ?: DEFAULT_HEAD };
	int ret = head_check_name(search.head, err);

	if (ret)
		return blame_client(request, ret);
	if (request->query.wrong)
		return reply_with_wrong_labels(request, search.head, err);
	return reply_with_page(request, &search, SUGGESTION_LIMIT, err);
}

int route_photo(struct request *request, struct error *err)
{
	struct photo_request photo = { .photo.id = request->query.id, .top = request->query.top };
	struct row_page page = { .photos = pool_adopt_json(&request->memory, json_array()),
				 .end = 1 };
	struct peer_request call = { .operation = &photo_operation,
				     .request = &photo,
				     .visit = row_page_add,
				     .context = &page };
	int ret = stores_call_holder(request, &call, err);

	if (ret)
		return ret;
	if (!page.seen)
		return error_malformed(err, "it has no row");
	return reply_json(request, json_incref(json_array_get(page.photos, 0)), err);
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
	int ret = stores_call_holder(request, &call, err);

	if (ret)
		return ret;
	if (!digest_is_zero(&query->sha256))
		request->reply.caching = "private, max-age=86400, immutable";
	return reply_bytes(request, "image/jpeg", result.jpeg.data, result.jpeg.size, err);
}

int route_thumbnail(struct request *request, struct error *err)
{
	return reply_with_picture(request, (int)request->query.size, err);
}

int route_copy(struct request *request, struct error *err)
{
	return reply_with_picture(request, 0, err);
}
