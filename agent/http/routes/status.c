// SPDX-License-Identifier: MIT
/* The route that gives the catalog, the agent and the cluster at a glance. */
#include "cluster/overview.h"
#include "http/routes.h"
#include "http/routes/stores.h"

int route_status(struct request *request, struct error *err)
{
	struct server_state *server_state = request->server_state;
	const char *role = server_state->cluster ?
		role_name(server_state->cluster->credentials->self.role) :
		NULL;
	struct peer_group peer_group = { 0 };
	json_t *status = NULL;
	int ret = stores_open(&peer_group, request, ROLE_BOTH, err);

	ret = ret ?:
		stores_ask(&peer_group, json_pack("{ss sb}", "kind", "status", "quick", true), NULL,
			   true, err);
	if (!ret && peer_group.home)
		ret = stores_failure(peer_group.hosts, request, err);
	if (!ret) {
		status = peer_group.home ? json_copy(host_result(peer_group.hosts, "summary")) :
					   overview_make(&peer_group, false);
		if (json_object_update_new(
			    status,
			    json_pack("{so ss ss? sb}", "agent",
				      server_state->agent->describe(server_state->agent), "release",
				      NDPIPE_VERSION, "role", role, "training",
				      (int)server_state->training)))
			ret = error_memory(err);
	}
	ret = ret ?: reply_json(request, json_incref(status), err);
	json_decref(status);
	peer_group_release(&peer_group);
	return ret;
}
