// SPDX-License-Identifier: MIT
/* The route that brings a label to the stores that hold its photos. */
#include "cluster/teaching/new_batch.h"
#include "exchange/records.h"
#include "http/routes.h"
#include "http/routes/json_bodies.h"
#include "http/routes/stores.h"
#include "ops/common_types.h"
#include "ops/teach/default_kinds.h"
#include "ops/teach/review.h"

/* Give each store a request of its own. One with none of the photos needs only a chosen kind. */
static int split_by_store(struct request *request, const struct review *review, struct error *err)
{
	struct peer_group *stores = &request->stores;
	struct review_request *parts = pool_calloc(&request->memory, stores->count, sizeof(*parts));

	if (!parts)
		return error_memory(err);
	peer_group_for_each(host, stores) {
		struct review_request *part = &parts[host - stores->hosts];

		*part = (struct review_request){ .options = review->options,
						 .label = review->label };
		host->request = part;
		host->spared = !review->options.kind;
	}
	for (size_t i = 0; i < review->count; i++) {
		struct review_request *part;
		struct photo_id *photo;
		struct host *host;
		int ret = stores_find(&host, request, review->photos[i].host, err);

		if (ret)
			return ret;
		part = &parts[host - stores->hosts];
		photo = pool_append(&request->memory, part->photos, part->count);
		if (!photo)
			return error_memory(err);
		*photo = review->photos[i].named;
		host->spared = false;
	}
	return 0;
}

static int add_refusal(json_t *refusals, const struct host *host, int64_t id, const char *reason)
{
	return json_array_append_new(refusals,
				     json_pack("{sI ss* so}", "id", (json_int_t)id, "host",
					       host_shown_name(host), "error",
					       records_string(reason)));
}

/* Every photo that was not taught, with the reason. NULL for want of memory. */
static json_t *list_refusals(const struct peer_group *peer_group)
{
	json_t *refusals = json_array();
	int failed = 0;

	peer_group_for_each(host, peer_group) {
		const struct review_request *asked = host->request;
		const struct review_result *result = host->result;

		for (size_t i = 0; result && i < result->refusal_count; i++)
			failed |= add_refusal(refusals, host, result->refusals[i].id,
					      result->refusals[i].reason);
		for (size_t i = 0; asked && host->state && i < asked->count; i++)
			failed |= add_refusal(refusals, host, asked->photos[i].id,
					      host->reason.message);
	}
	if (failed)
		json_decref(refusals);
	return failed ? NULL : refusals;
}

static int teach(struct request *request, struct error *err)
{
	struct row_page page = { .photos = pool_adopt_json(&request->memory, json_array()),
				 .end = INT64_MAX };
	struct review_result result;
	struct teach_result *taught = &result.taught;
	struct peer_request call = {
		.operation = &review_operation,
		.visit = scopes_allow(request->scopes, SCOPE_VIEW) ? row_page_add : NULL,
		.context = &page,
		.result = &result,
	};
	json_t *refusals, *counts, *lists;
	int ret = peer_group_call(&request->stores, &call, err);

	if (ret)
		return ret;
	refusals = list_refusals(&request->stores);
	taught->counts.refused = MAX(taught->counts.refused, json_array_size(refusals));
	counts = struct_to_json(&teach_counts_type, &taught->counts);
	lists = json_pack("{sO so so}", "photos", page.photos, "refusals", refusals, "batch",
			  taught->batch ? json_integer(taught->batch) : json_null());
	return stores_reply(request, object_join(counts, lists), err);
}

int route_teach(struct request *request, struct error *err)
{
	struct review *review = pool_calloc(&request->memory, 1, sizeof(*review));
	json_t *object;
	int ret;

	if (!review)
		return error_memory(err);
	ret = request_object(request, &object, err);
	if (ret)
		return ret;
	ret = bodies_read_review(review, object, err);
	if (ret)
		return blame_client(request, ret);
	ret = stores_open(request, ROLE_STORE, err);
	if (ret)
		return ret;
	stores_sign_batch(request, &review->options.batch);
	ret = default_kinds_choose(&review->options, &(struct label_source){ 0 }, false,
				   &request->memory, err);
	if (ret)
		return ret;
	ret = peer_group_prepare_teaching(&request->stores, &review->options, err);
	if (ret)
		return ret;
	ret = split_by_store(request, review, err);
	if (ret)
		return ret;
	return teach(request, err);
}
