// SPDX-License-Identifier: MIT
/* The route that gives the catalog, the agent and the cluster at a glance. */
#include "cluster/overview.h"
#include "http/routes.h"
#include "http/routes/stores.h"

int route_status(struct request *request, struct error *err)
{
	struct server_state *server = request->server_state;
	const char *role = NULL;
	json_t *status, *own;
	int ret = stores_open(request, ROLE_BOTH, err);

	if (ret)
		return ret;
	ret = overview_make(&status, &request->stores, (struct overview_options){ .quick = true },
			    err);
	if (ret)
		return ret;
	if (server->cluster)
		role = role_name(server->cluster->credentials->self.role);
	own = json_pack("{so ss ss? sb}", "agent", server->agent->describe(server->agent),
			"release", NDPIPE_VERSION, "role", role, "training", (int)server->training);
	return reply_json(request, object_join(status, own), err);
}
