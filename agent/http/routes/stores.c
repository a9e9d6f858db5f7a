// SPDX-License-Identifier: MIT
#include "http/routes/stores.h"

#include "exchange/rows.h"
#include "http/routes.h"
#include "ops/common_types.h"

struct cluster *stores_cluster(const struct request *request)
{
	struct cluster *cluster = request->server_state->cluster;

	return cluster && (cluster->credentials->self.role & ROLE_TUNER) ? cluster : NULL;
}

int stores_open(struct request *request, enum role roles, struct error *err)
{
	struct cluster *cluster = request->server_state->cluster;
	int ret;

	if (request->stores.hosts)
		return 0;
	if (!stores_cluster(request))
		return peer_group_of_self(&request->stores, request->server_state->agent->host,
					  cluster ? cluster->credentials->self.name : "", err);
	ret = peer_group_select(&request->stores, cluster, roles, &(struct word_list){ 0 }, err);
	if (ret)
		request->reply.status = MHD_HTTP_SERVICE_UNAVAILABLE;
	return ret;
}

int stores_find(struct host **found, struct request *request, const char *named, struct error *err)
{
	*found = NULL;
	peer_group_for_each(host, &request->stores)
		if (named ? !strcmp(named, host->member->name) : request->stores.count == 1)
			*found = host;
	if (*found)
		return 0;
	if (named)
		return refuse(request, MHD_HTTP_NOT_FOUND, err,
			      "this agent knows no store named '%.80s'", named);
	return refuse(request, MHD_HTTP_BAD_REQUEST, err,
		      "each store has its own ids: give the photo's 'host' too");
}

void stores_sign_batch(const struct request *request, struct label_batch *batch)
{
	snprintf(batch->author, sizeof(batch->author), "token %s", request->token);
}

/* The error of a host that has failed, or zero. */
static int failure_of(const struct host *host, struct request *request, struct error *err)
{
	if (!host->state)
		return 0;
	*err = host->reason;
	if (host->peer_group->home)
		return host->code;
	if (host->state == HOST_AWAY)
		request->reply.status = MHD_HTTP_SERVICE_UNAVAILABLE;
	return error_wrap(err, host->code ?: -EHOSTDOWN, "%s", host->member->name);
}

int stores_call(struct request *request, const struct peer_request *call, struct error *err)
{
	int ret = stores_open(request, call->operation->answerers, err);

	if (ret)
		return ret;
	ret = peer_group_call(&request->stores, call, err);
	if (ret == ERROR_NOTHING_THERE)
		return refuse(request, MHD_HTTP_NOT_FOUND, err, "%s",
			      request->stores.hosts->reason.message);
	return ret;
}

int stores_call_holder(struct request *request, const struct peer_request *call, struct error *err)
{
	struct host *holder;
	int ret = stores_open(request, call->operation->answerers, err);

	if (ret)
		return ret;
	ret = stores_find(&holder, request, request->query.host, err);
	if (ret)
		return ret;
	if (!holder->state)
		host_call(holder, call, err);
	return failure_of(holder, request, err);
}

int stores_reply(struct request *request, json_t *fields, struct error *err)
{
	json_t *missing = json_array();
	int failed = json_object_set_new(fields, "missing", missing);
	const struct host *lost = NULL;
	bool answered = false;

	peer_group_for_each(host, &request->stores) {
		if (host->spared)
			continue;
		answered |= !host->state;
		lost = host->state ? host : lost;
		if (host->state && !failed)
			failed = json_array_append_new(
				missing,
				json_pack("{ss so}", "name", host->member->name, "reason",
					  records_string(host->reason.message)));
	}
	if (!failed && (answered || !lost))
		return reply_json(request, fields, err);
	json_decref(fields);
	return failed ? error_memory(err) : failure_of(lost, request, err);
}

int row_page_add(void *context, struct host *host, const void *row, struct error *err)
{
	struct row_page *page = context;
	int64_t place = page->seen++;

	if (place < page->start || place >= page->end)
		return 0;
	if (json_array_append_new(page->photos, rows_describe(row, host_shown_name(host))))
		return error_memory(err);
	return 0;
}

int route_operation(struct request *request, struct error *err)
{
	const struct operation *operation = operation_find(request->route->operation);
	struct peer_request call = {
		.operation = operation,
		.request = &(struct view_request){ .head = request->query.head, .quick = true },
		.result = pool_calloc(&request->memory, 1, operation->result->size),
	};
	int ret = call.result ? stores_call(request, &call, err) : error_memory(err);

	if (ret)
		return ret;
	return stores_reply(request, struct_to_json(operation->result, call.result), err);
}
