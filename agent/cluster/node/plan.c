// SPDX-License-Identifier: MIT
/* The planner on the leading tuner, with the stores for its shards. */
#include <string.h>

#include "cluster/node/remote_session.h"
#include "ops/plan.h"

struct plan_hosts remote_session_hosts(struct remote_session *remote)
{
	struct plan_hosts hosts = {
		.session = &remote->session,
		.tuner_shard = SIZE_MAX,
		.ctx = remote->ctx,
		.pool = &remote->node->host->pool,
		.seconds_per_photo = *remote->node->host->seconds_per_photo,
	};

	for (size_t i = 0; i < remote->session.count; i++)
		if (!strcmp(remote->shards[i]->name, node_name(remote->node)))
			hosts.tuner_shard = i;
	return hosts;
}

int serve_plan(struct call *call, const void *request, void *result, struct error *err)
{
	const struct plan_request *asked = request;
	struct plan_result *answer = result;
	struct remote_session remote;
	int ret = remote_session_init(&remote, call->node, call->ctx, err);

	for (bool again = !ret; again; again = ret && remote_session_drop_culprit(&remote)) {
		struct plan_hosts hosts;

		ret = remote_session_connect(&remote, asked->head, 0, err);
		hosts = remote_session_hosts(&remote);
		if (!ret)
			ret = plan_describe(answer, &hosts, asked, call->here.pool, err);
	}
	answer->round = pool_adopt_json(call->here.pool, json_object());
	if (!ret && remote_session_describe(&remote, answer->round))
		ret = error_memory(err);
	remote_session_release(&remote);
	return ret;
}
