// SPDX-License-Identifier: MIT
/* The route that brings a label to the stores that hold its photos. */
#include <stdlib.h>

#include "exchange/records.h"
#include "http/bodies.h"
#include "http/routes.h"
#include "http/stores.h"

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

	cargo_put_text(&data, options->head);
	cargo_put_text(&data, review->label);
	for (size_t i = 0; i < review->count; i++) {
		if (delivery->holders[i] != host)
			continue;
		cargo_put_number(&data, review->photos[i].id);
		cargo_put_digest(&data, &review->photos[i].sha256);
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
					       host->fleet->home ? NULL : host->member->name,
					       "error", records_string(reason)));
}

/* Every photo that was not taught, with the reason. NULL for want of memory. */
static json_t *list_refusals(const struct fleet *fleet, const struct delivery *delivery)
{
	json_t *refusals = json_array(), *refusal;
	int failed = 0;
	size_t i;

	fleet_for_each(host, fleet)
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

static int conclude(const struct fleet *fleet, struct request *request,
		    const struct delivery *delivery, json_t *photos, struct error *err)
{
	struct teach_counts counts = { fleet_sum(fleet, "taught"), fleet_sum(fleet, "removed"),
				       fleet_sum(fleet, "unchanged") };
	json_t *refusals = list_refusals(fleet, delivery);
	json_t *fields = teach_describe(
		&counts, MAX(json_array_size(refusals), fleet_sum(fleet, "refused")));

	return json_object_update_new(
		       fields, json_pack("{sO so}", "photos", photos, "refusals", refusals)) ?
		(json_decref(fields), error_memory(err)) :
		stores_reply(fleet, request, fields, err);
}

static int teach(struct fleet *fleet, struct request *request, const struct review *review,
		 struct error *err)
{
	struct delivery delivery = { review };
	json_t *photos;
	int ret;

	fleet_for_each(host, fleet)
		host->spared = true;
	for (size_t i = 0; i < review->count; i++) {
		ret = stores_find(&delivery.holders[i], fleet, request, review->photos[i].host,
				  err);
		if (ret)
			return ret;
		delivery.holders[i]->spared = false;
	}
	fleet_run(fleet, deliver, &delivery);

	photos = json_array();
	ret = fleet_merge(fleet, fleet_in_turn, take_row, photos, err);
	if (!scopes_allow(request->scopes, SCOPE_VIEW))
		json_array_clear(photos);
	if (!ret)
		ret = conclude(fleet, request, &delivery, photos, err);
	json_decref(photos);
	return ret;
}

int route_teach(struct request *request, struct error *err)
{
	struct review *review = malloc(sizeof(*review));
	struct fleet fleet = { 0 };
	json_t *object = NULL;
	int ret = review ? request_object(request, &object, err) : error_memory(err);

	ret = ret ?: blame_client(request, bodies_read_review(review, object, err));
	ret = ret ?: stores_open(&fleet, request, ROLE_STORE, err);
	ret = ret ?: teach(&fleet, request, review, err);
	fleet_release(&fleet);
	json_decref(object);
	free(review);
	return ret;
}
