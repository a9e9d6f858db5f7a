// SPDX-License-Identifier: MIT
/* The route that brings a label to the stores that hold its photos. */
#include <stdlib.h>

#include "exchange/records.h"
#include "http/routes/json_bodies.h"
#include "http/routes.h"
#include "http/routes/stores.h"

#define ROW_LABELS 5

struct delivery {
	const struct review *review;
	struct host *holders[REVIEW_LIMIT]; /* by photo */
};

static int deliver(struct host *host, void *context, struct error *err)
{
	const struct delivery *delivery = context;
	const struct review *review = delivery->review;
	const struct teach_options *options = &review->options;
	struct bytes data = { 0 };
	int ret;

	codec_put_text(&data, options->head);
	codec_put_text(&data, review->label);
	for (size_t i = 0; i < review->count; i++) {
		if (delivery->holders[i] != host)
			continue;
		codec_put_number(&data, review->photos[i].id);
		codec_put_digest(&data, &review->photos[i].sha256);
	}
	if (data.failed)
		ret = error_memory(err);
	else
		ret = host_ask(host,
			       json_pack("{ss sb sb sb si}", "kind", "review", "replace",
					 options->replace, "negative", options->negative, "remove",
					 options->remove, "top", ROW_LABELS),
			       bytes_slice(&data), err);
	bytes_release(&data);
	return ret ?: host_next(host, err);
}

static int take_row(struct host *host, void *photos, struct error *err)
{
	return json_array_append_new(photos, stores_describe_row(host)) ? error_memory(err) : 0;
}

static int add_refusal(json_t *refusals, const struct host *host, int64_t id, const char *reason)
{
	return json_array_append_new(refusals,
				     json_pack("{sI ss* so}", "id", (json_int_t)id, "host",
					       host->peer_group->home ? NULL : host->member->name,
					       "error", records_string(reason)));
}

/* Every photo that was not taught, with the reason. NULL for want of memory. */
static json_t *list_refusals(const struct peer_group *peer_group, const struct delivery *delivery)
{
	json_t *refusals = json_array(), *refusal;
	int failed = 0;
	size_t i;

	peer_group_for_each(host, peer_group)
		json_array_foreach(host_result(host, "refusals"), i, refusal)
			failed |= add_refusal(refusals, host, fields_number(refusal, "id"),
					      fields_text(refusal, "error"));
	for (i = 0; i < delivery->review->count; i++)
		if (delivery->holders[i]->state)
			failed |= add_refusal(refusals, delivery->holders[i],
					      delivery->review->photos[i].id,
					      delivery->holders[i]->reason.message);
	if (failed)
		json_decref(refusals);
	return failed ? NULL : refusals;
}

static int conclude(const struct peer_group *peer_group, struct request *request,
		    const struct delivery *delivery, json_t *photos, struct error *err)
{
	struct teach_counts counts = { peer_group_sum(peer_group, "taught"),
				       peer_group_sum(peer_group, "removed"),
				       peer_group_sum(peer_group, "unchanged") };
	json_t *refusals = list_refusals(peer_group, delivery);
	json_t *fields = teach_describe(
		&counts, MAX(json_array_size(refusals), peer_group_sum(peer_group, "refused")));

	return json_object_update_new(
		       fields, json_pack("{sO so}", "photos", photos, "refusals", refusals)) ?
		(json_decref(fields), error_memory(err)) :
		stores_reply(peer_group, request, fields, err);
}

static int teach(struct peer_group *peer_group, struct request *request,
		 const struct review *review, struct error *err)
{
	struct delivery delivery = { review };
	json_t *photos;
	int ret;

	peer_group_for_each(host, peer_group)
		host->spared = true;
	for (size_t i = 0; i < review->count; i++) {
		ret = stores_find(&delivery.holders[i], peer_group, request, review->photos[i].host,
				  err);
		if (ret)
			return ret;
		delivery.holders[i]->spared = false;
	}
	peer_group_run(peer_group, deliver, &delivery);

	photos = json_array();
	ret = peer_group_merge(peer_group, peer_group_in_turn, take_row, photos, err);
	if (!scopes_allow(request->scopes, SCOPE_VIEW))
		json_array_clear(photos);
	if (!ret)
		ret = conclude(peer_group, request, &delivery, photos, err);
	json_decref(photos);
	return ret;
}

int route_teach(struct request *request, struct error *err)
{
	struct review *review = malloc(sizeof(*review));
	struct peer_group peer_group = { 0 };
	json_t *object = NULL;
	int ret = review ? request_object(request, &object, err) : error_memory(err);

	ret = ret ?: blame_client(request, bodies_read_review(review, object, err));
	ret = ret ?: stores_open(&peer_group, request, ROLE_STORE, err);
	ret = ret ?: teach(&peer_group, request, review, err);
	peer_group_release(&peer_group);
	json_decref(object);
	free(review);
	return ret;
}
