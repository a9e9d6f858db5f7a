// SPDX-License-Identifier: MIT
/* The route that gives the catalog, the agent and the cluster at a glance. */
#include "cluster/overview.h"
#include "http/routes.h"
#include "http/routes/stores.h"

int route_status(struct request *request, struct error *err)
{
	struct server_state *server = request->server_state;
	const char *role = NULL;
	struct peer_group peer_group = { 0 };
	json_t *status = NULL, *own;
	int ret = stores_open(&peer_group, request, ROLE_BOTH, err);

	if (!ret)
		ret = overview_make(&status, &peer_group,
				    (struct overview_options){ .quick = true }, err);
	peer_group_release(&peer_group);
	if (ret)
		return ret;
	if (server->cluster)
		role = role_name(server->cluster->credentials->self.role);
	own = json_pack("{so ss ss? sb}", "agent", server->agent->describe(server->agent),
			"release", NDPIPE_VERSION, "role", role, "training", (int)server->training);
	if (json_object_update_new(status, own)) {
		json_decref(status);
		return error_memory(err);
	}
	return reply_json(request, status, err);
}
