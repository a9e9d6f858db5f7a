// SPDX-License-Identifier: MIT
/* The route that brings a label to the stores that hold its photos. */
#include <stdlib.h>

#include "exchange/records.h"
#include "exchange/rows.h"
#include "http/routes.h"
#include "http/routes/json_bodies.h"
#include "http/routes/stores.h"
#include "ops/common_types.h"
#include "ops/teach/review.h"

/* Give each store that holds any of the photos a request of its own, and spare the others. */
static int split_by_store(struct peer_group *peer_group, struct request *request,
			  const struct review *review, struct error *err)
{
	struct review_request *parts =
		pool_calloc(&peer_group->pool, peer_group->count, sizeof(*parts));

	if (!parts)
		return error_memory(err);
	peer_group_for_each(host, peer_group)
		host->spared = true;
	for (size_t i = 0; i < review->count; i++) {
		struct review_request *part;
		struct photo_id *photo;
		struct host *host;
		int ret;

		ret = stores_find(&host, peer_group, request, review->photos[i].host, err);
		if (ret)
			return ret;
		part = &parts[host - peer_group->hosts];
		photo = pool_append(&peer_group->pool, part->photos, part->count);
		if (!photo)
			return error_memory(err);
		*photo = (struct photo_id){ .id = review->photos[i].id,
					    .digest = review->photos[i].sha256 };
		part->options = review->options;
		part->label = review->label;
		host->request = part;
		host->spared = false;
	}
	return 0;
}

static int add_row(void *photos, struct host *host, const void *row, struct error *err)
{
	if (json_array_append_new(photos, rows_describe(row, host_shown_name(host))))
		return error_memory(err);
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

static int teach(struct peer_group *peer_group, struct request *request, struct error *err)
{
	json_t *photos = pool_adopt_json(&peer_group->pool, json_array()), *refusals, *fields;
	struct review_result result;
	struct peer_request call = {
		.operation = &review_operation,
		.visit = scopes_allow(request->scopes, SCOPE_VIEW) ? add_row : NULL,
		.context = photos,
		.result = &result,
	};
	int ret;

	ret = peer_group_call(peer_group, &call, err);
	if (ret)
		return ret;
	refusals = list_refusals(peer_group);
	result.counts.refused = MAX(result.counts.refused, json_array_size(refusals));
	fields = struct_to_json(&teach_result_type, &result.counts);
	if (json_object_update_new(fields,
				   json_pack("{sO so}", "photos", photos, "refusals", refusals))) {
		json_decref(fields);
		return error_memory(err);
	}
	return stores_reply(peer_group, request, fields, err);
}

int route_teach(struct request *request, struct error *err)
{
	struct review *review = malloc(sizeof(*review));
	struct peer_group peer_group = { 0 };
	json_t *object;
	int ret;

	if (!review)
		return error_memory(err);
	ret = request_object(request, &object, err);
	if (ret)
		goto out;
	ret = blame_client(request, bodies_read_review(review, object, err));
	if (ret)
		goto out;
	ret = stores_open(&peer_group, request, ROLE_STORE, err);
	if (ret)
		goto out;
	ret = split_by_store(&peer_group, request, review, err);
	if (ret)
		goto out;
	ret = teach(&peer_group, request, err);
out:
	peer_group_release(&peer_group);
	json_decref(object);
	free(review);
	return ret;
}
