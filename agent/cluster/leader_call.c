// SPDX-License-Identifier: MIT
#include "cluster/leader_call.h"

#include "base/clock.h"
#include "base/text.h"
#include "cluster/head_update.h"

/* How many leases to wait for a tuner that is present to start leading. */
#define LEADER_PATIENCE 2

int leader_look(struct cluster *cluster, char name[NODE_NAME_SIZE], struct error *err)
{
	struct member *tuners;
	bool present = false;
	int64_t epoch = -1;
	size_t count;
	int ret = cluster_list(cluster, ROLE_TUNER, &tuners, &count, err);

	*name = '\0';
	for (const struct member *tuner = tuners; !ret && tuner < tuners + count; tuner++) {
		present |= tuner->present;
		if (json_is_true(json_object_get(tuner->report, "leader")) &&
		    fields_number(tuner->report, "epoch") > epoch) {
			epoch = fields_number(tuner->report, "epoch");
			text_copy_sized(name, NODE_NAME_SIZE, tuner->name);
		}
	}
	members_free(tuners, count);
	return ret ? ret : present;
}

int leader_find(struct cluster *cluster, char name[NODE_NAME_SIZE], struct error *err)
{
	double lease = cluster->credentials->lease_seconds, start = clock_seconds();
	uint64_t heard = 0;
	int ret;

	/* One that is just starting is not even present. */
	while ((ret = leader_look(cluster, name, err)) >= 0 && !*name &&
	       clock_seconds() < start + lease * (ret ? LEADER_PATIENCE : 0.5))
		kv_wait(cluster->kv, &heard, lease / 8);
	if (ret < 0 || *name)
		return MIN(ret, 0);
	return error_set(err, -EHOSTDOWN,
			 "no tuner is running: start 'ndpiped --cluster DIR' on a host that was "
			 "added with --role tuner");
}

int member_call(struct cluster *cluster, const char *name, enum role roles,
		const struct single_call *call, struct error *err)
{
	struct reply_reader reader = {
		.operation = call->operation,
		.pool = call->pool,
		.most = UPDATE_LIMIT,
	};
	int ret = cluster_dial(cluster, name, roles, &reader.link, err);

	if (!ret)
		ret = call_operation(&reader, call->request, call->result, err);
	link_close(reader.link);
	return ret;
}

int leader_call(struct cluster *cluster, struct catalog_context *ctx,
		const struct single_call *call, struct error *err)
{
	struct operation_call here = { .host = call->host, .ctx = ctx, .pool = call->pool };
	char name[NODE_NAME_SIZE];
	int ret;

	if (!cluster)
		return operation_run(call->operation, &here, call->request, call->result, err);
	ret = leader_find(cluster, name, err);
	if (ret)
		return ret;
	ret = member_call(cluster, name, ROLE_TUNER, call, err);
	return ret ? error_wrap(err, ret, "%s", name) : 0;
}
