// SPDX-License-Identifier: MIT
#include "http/routes/stores.h"

#include "exchange/records.h"
#include "http/routes.h"
#include "ops/common_types.h"

struct cluster *stores_cluster(const struct request *request)
{
	struct cluster *cluster = request->server_state->cluster;

	return cluster && (cluster->credentials->self.role & ROLE_TUNER) ? cluster : NULL;
}

int stores_open(struct peer_group *peer_group, struct request *request, enum role roles,
		struct error *err)
{
	const struct server_state *server_state = request->server_state;
	int ret;

	if (!stores_cluster(request))
		return peer_group_of_self(
			peer_group, server_state->agent->host,
			server_state->cluster ? server_state->cluster->credentials->self.name : "",
			err);
	ret = peer_group_select(peer_group, server_state->cluster, roles, &(struct word_list){ 0 },
				err);
	if (ret)
		request->reply.status = MHD_HTTP_SERVICE_UNAVAILABLE;
	return ret;
}

int stores_find(struct host **found, struct peer_group *peer_group, struct request *request,
		const char *named, struct error *err)
{
	*found = NULL;
	peer_group_for_each(host, peer_group)
		if (named ? !strcmp(named, host->member->name) : peer_group->count == 1)
			*found = host;
	if (*found)
		return 0;
	if (named)
		return refuse(request, MHD_HTTP_NOT_FOUND, err,
			      "this agent knows no store named '%.80s'", named);
	return refuse(request, MHD_HTTP_BAD_REQUEST, err,
		      "each store has its own ids: give the photo's 'host' too");
}

int stores_failure(const struct host *host, struct request *request, struct error *err)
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

int stores_call(struct peer_group *peer_group, struct request *request,
		const struct peer_request *call, struct error *err)
{
	int ret = peer_group_call(peer_group, call, err);

	if (ret == ERROR_NOTHING_THERE)
		return refuse(request, MHD_HTTP_NOT_FOUND, err, "%s",
			      peer_group->hosts->reason.message);
	return ret;
}

int stores_call_holder(struct peer_group *peer_group, struct request *request,
		       const struct peer_request *call, struct error *err)
{
	struct host *holder;
	int ret = stores_find(&holder, peer_group, request, request->query.host, err);

	if (ret)
		return ret;
	if (!holder->state)
		host_call(holder, call, err);
	return stores_failure(holder, request, err);
}

int stores_reply(const struct peer_group *peer_group, struct request *request, json_t *fields,
		 struct error *err)
{
	json_t *missing = json_array();
	int failed = json_object_set_new(fields, "missing", missing);
	const struct host *lost = NULL;
	bool answered = false;

	peer_group_for_each(host, peer_group) {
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
	return failed ? error_memory(err) : stores_failure(lost, request, err);
}

int route_operation(struct request *request, struct error *err)
{
	const struct operation *operation = operation_find(request->route->operation);
	struct view_request view = { .head = request->query.head, .quick = true };
	struct peer_request call = { .operation = operation, .request = &view };
	struct peer_group peer_group = { 0 };
	int ret = stores_open(&peer_group, request, operation->answerers, err);

	if (!ret) {
		call.result = pool_calloc(&peer_group.pool, 1, operation->result->size);
		ret = call.result ? stores_call(&peer_group, request, &call, err) :
				    error_memory(err);
	}
	if (!ret)
		ret = stores_reply(&peer_group, request,
				   struct_to_json(operation->result, call.result), err);
	peer_group_release(&peer_group);
	return ret;
}
