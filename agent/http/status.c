// SPDX-License-Identifier: MIT
/* The route that gives the catalog, the agent and the cluster at a glance. */
#include "cluster/overview.h"
#include "http/routes.h"
#include "http/stores.h"

int route_status(struct request *request, struct error *err)
{
	struct front *front = request->front;
	const char *role =
		front->cluster ? role_name(front->cluster->credentials->self.role) : NULL;
	struct fleet fleet = { 0 };
	json_t *status = NULL;
	int ret = stores_open(&fleet, request, ROLE_BOTH, err);

	ret = ret ?:
		    stores_ask(&fleet, json_pack("{ss sb}", "kind", "status", "quick", true), NULL,
			       true, err);
	if (!ret && fleet.home)
		ret = stores_failure(fleet.hosts, request, err);
	if (!ret) {
		status = fleet.home ? json_copy(host_result(fleet.hosts, "summary")) :
				      overview_make(&fleet, false);
		if (json_object_update_new(status,
					   json_pack("{so ss ss? sb}", "agent",
						     front->agent->describe(front->agent),
						     "release", NDPIPE_VERSION, "role", role,
						     "training", (int)front->training)))
			ret = error_memory(err);
	}
	ret = ret ?: reply_json(request, json_incref(status), err);
	json_decref(status);
	fleet_release(&fleet);
	return ret;
}
