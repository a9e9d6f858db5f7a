// SPDX-License-Identifier: MIT
/*
 * A tuner's thread: while it has the lease it leads, does the jobs in the queue, and trains when
 * that is due.
 */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/job_queue.h"
#include "cluster/leader_call.h"
#include "cluster/node/remote_session.h"
#include "train/linear/sgd_coordinator.h"

#define CHECKS_PER_LEASE 2

/* After a training that nobody asked for has failed. */
#define RETRY_LEASES 3

struct leader {
	struct cluster_node *node;
	struct catalog_context *ctx;
	double next_inspection;
	char last_head[HEAD_NAME_SIZE]; /* that was trained automatically; they take turns */
	struct error err, earlier_failure, earlier_mirror_failure;
};

/* If NATS has lost its storage, a store may have a newer registry than this tuner has. */
static void recover_registry(struct leader *leader, const struct member *members, size_t count)
{
	struct cluster_node *node = leader->node;

	for (const struct member *member = members; member < members + count; member++) {
		json_t *own = registry_value(&node->registry);
		struct memory_pool pool = { 0 };
		struct signed_registry theirs;
		struct single_call call = { .operation = &registry_operation,
					    .result = &theirs,
					    .pool = &pool };

		if (registry_compare(member->report, own) > 0 &&
		    !member_call(node->cluster, member->name, ROLE_BOTH, &call, &leader->err))
			registry_adopt(&node->registry, leader->ctx->catalog, theirs.registry,
				       &leader->err);
		pool_release(&pool);
		json_decref(own);
	}
}

/* The lease is checked again first, in case this process has been frozen since it last was. */
static int take_over(struct leader *leader)
{
	struct cluster_node *node = leader->node;
	struct member *members = NULL;
	size_t count = 0;
	int64_t epoch;
	int ret = heartbeat_hold_lease(node, &leader->err);

	if (ret < 0)
		return ret;
	if (!ret)
		return error_set(&leader->err, ERROR_DEPOSED, "another tuner has the lease");
	registry_follow(&node->registry, leader->ctx->catalog, &leader->err);
	ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &leader->err);
	if (!ret)
		recover_registry(leader, members, count);
	members_free(members, count);
	if (!ret)
		ret = registry_take_over(&node->registry, leader->ctx->catalog, &epoch,
					 &leader->err);
	if (ret)
		return ret;

	log_note("%s now leads the cluster", node_name(node));
	node->epoch = epoch;
	leader->next_inspection = 0;
	return jobs_sweep(node->cluster, &leader->err);
}

static int set_model(json_t *registry, void *context)
{
	const struct catalog_context *ctx = context;

	return registry_set_model(registry, context_backbone(ctx), &ctx->labeller->model->key);
}

/*
 * The cluster's backbone is the leader's. With @even_if_same, make sure too that the key-value
 * store has the registry.
 */
static int refresh_registry(struct leader *leader, bool even_if_same)
{
	struct cluster_node *node = leader->node;
	json_t *registry = registry_value(&node->registry);
	bool same = !check_backbone(leader->ctx, registry, &leader->err);
	int ret;

	json_decref(registry);
	if (same && !even_if_same)
		return 0;
	ret = registry_change(&node->registry, leader->ctx->catalog, node->epoch,
			      same ? NULL : set_model, leader->ctx, &leader->err);
	if (!ret && !same)
		kv_notify(node->cluster->kv);
	return ret;
}

static void set_running_session(struct cluster_node *node, struct remote_session *remote)
{
	pthread_mutex_lock(&node->lock);
	node->remote_session = remote;
	pthread_mutex_unlock(&node->lock);
	if (node_stopped(node) || !node->has_lease)
		remote_session_interrupt(node);
}

/* A round may follow "forget" at once, and "gc" the round. */
static int gather_taints(struct leader *leader)
{
	struct member *members;
	size_t count;
	int ret = cluster_list(leader->node->cluster, ROLE_STORE, &members, &count, &leader->err);

	if (!ret)
		ret = taint_gather(leader->node, leader->ctx, members, count, &leader->err);
	members_free(members, count);
	return ret;
}

/* The gate needs the version that serves, but one that is lost for good must not bar all others. */
static int run_job(struct leader *leader, job_function *run, const char *job, const json_t *request)
{
	struct cluster_node *node = leader->node;
	struct remote_session remote;
	int ret = remote_session_init(&remote, node, leader->ctx, &leader->err);

	if (!ret)
		ret = refresh_registry(leader, true);
	if (!ret)
		ret = gather_taints(leader);
	if (!ret && follower_follow_heads(node, leader->ctx, &leader->err))
		log_warning("%s", leader->err.message);
	set_running_session(node, &remote);
	if (!ret)
		ret = run(&remote, job, request, &leader->err);
	set_running_session(node, NULL);
	if (ret && (remote.interrupted || node_stopped(node)))
		ret = error_set(&leader->err, -ECANCELED,
				"the round was given up, since this tuner no longer leads");
	remote_session_release(&remote);
	return ret;
}

static bool is_done(struct leader *leader, const char *job)
{
	json_t *registry = registry_value(&leader->node->registry);
	bool done = registry_has_done(registry, job);

	json_decref(registry);
	return done;
}

/* After these, the job is for the next leader, or for when NATS is back. */
static bool is_temporary(int status)
{
	return status == ERROR_NO_KV || status == ERROR_DEPOSED || status == -ECANCELED;
}

static int mark_done(json_t *registry, void *job)
{
	return registry_set_done(registry, job);
}

static int do_job(struct leader *leader, char *job, const json_t *request)
{
	const char *kind = fields_text(request, "kind");
	struct cluster_node *node = leader->node;
	int ret = 0;

	if (is_done(leader, job))
		return job_close(node->cluster, job, &leader->err);
	if (!strcmp(kind, "train") || !strcmp(kind, "rollback"))
		ret = run_job(leader, *kind == 't' ? job_train : job_roll_back, job, request);
	else
		ret = error_set(&leader->err, -EOPNOTSUPP,
				"the tuner does not know the job '%.40s': upgrade it", kind);

	if (ret && !is_temporary(ret) && !is_done(leader, job)) {
		log_warning("a job failed: %s", leader->err.message);
		ret = job_set_failure(node->cluster, job, &leader->err);
		if (!ret)
			ret = registry_change(&node->registry, leader->ctx->catalog, node->epoch,
					      mark_done, job, &leader->err);
	}
	if (ret)
		return ret;
	return job_remove(node->cluster, job, &leader->err);
}

static int train_automatically(struct leader *leader, const char *head)
{
	struct train_options options = {
		.head = head,
		.compression = DEFAULT_COMPRESSION,
		.memory = DEFAULT_TRAINING_MEMORY,
		.publish = true,
	};
	json_t *request = job_describe_training(&options, true);
	struct node_host *host = leader->node->host;
	double start = clock_seconds();
	int ret = run_job(leader, job_train, NULL, request);

	json_decref(request);
	text_copy(leader->last_head, head);
	host->note_wait(host, ret == -EAGAIN ? head : NULL, &leader->err);
	if (is_temporary(ret))
		return ret;
	node_complain(leader->node, ret == -EALREADY || ret == -ENODATA ? 0 : ret, &leader->err,
		      &leader->earlier_failure);

	/* However fast labels are taught, training takes at most half of the time. */
	leader->next_inspection =
		2 * clock_seconds() - start + (ret ? RETRY_LEASES * node_lease(leader->node) : 0);
	return 0;
}

/* One store's trouble does not hold up the others. */
static void save_mirrors(struct leader *leader, const struct member *members, size_t count)
{
	struct cluster *cluster = leader->node->cluster;
	struct error err;
	int failure = 0;

	for (const struct member *member = members; member < members + count; member++) {
		int64_t serial = fields_number(member->report, "forgotten"), saved = 0;
		int ret = serial ? mirror_find_serial(cluster, member->name, &saved, &err) : 0;

		if (!ret && saved < serial)
			ret = mirror_save(cluster, member->name, &err);
		failure = ret ?: failure;
	}
	node_complain(leader->node, failure, &err, &leader->earlier_mirror_failure);
}

static int inspect_members(struct leader *leader)
{
	const struct backbone *backbone = context_backbone(leader->ctx);
	struct cluster_node *node = leader->node;
	char head[HEAD_NAME_SIZE] = "";
	struct member *members;
	size_t count;
	int ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &leader->err);

	leader->next_inspection = clock_seconds() + node_lease(node) / CHECKS_PER_LEASE;
	if (!ret) {
		recover_registry(leader, members, count);
		save_mirrors(leader, members, count);
		ret = taint_gather(node, leader->ctx, members, count, &leader->err);
	}
	if (!ret && node->host->retrain_after &&
	    !schedule_find(node, backbone, members, count, leader->last_head, head))
		schedule_find(node, backbone, members, count, "", head);
	members_free(members, count);
	if (!ret && !*head)
		node->host->note_wait(node->host, NULL, NULL);
	if (!ret)
		ret = refresh_registry(leader, true);
	return ret || !*head ? ret : train_automatically(leader, head);
}

/* Returns 1 if there may be more to do at once. */
static int lead(struct leader *leader)
{
	struct cluster_node *node = leader->node;
	bool is_new = !node->epoch;
	char job[JOB_ID_SIZE];
	json_t *request = NULL;
	int ret = is_new ? take_over(leader) : 0;

	if (!ret)
		ret = refresh_registry(leader, false);
	if (!ret && is_new) {
		ret = heartbeat_update_report(node, leader->ctx, &leader->err);
		if (!ret)
			ret = heartbeat_announce(node, &leader->err);
		kv_notify(node->cluster->kv);
	}
	if (!ret)
		ret = job_next(node->cluster, job, &request, &leader->err);
	if (ret > 0) {
		ret = do_job(leader, job, request);
		json_decref(request);
		return ret ? ret : 1;
	}
	if (ret || clock_seconds() < leader->next_inspection)
		return ret;
	return inspect_members(leader);
}

void *tuner_run(void *argument)
{
	struct leader leader = { .node = argument };
	struct cluster_node *node = argument;
	struct error earlier = { 0 };
	uint64_t heard = 0;

	while (!node_stopped(node)) {
		int ret = 0;

		if (node->has_lease) {
			ret = node->host->open_context(node->host, &leader.ctx, &leader.err);
			if (!ret)
				ret = lead(&leader);
		}
		if (leader.ctx)
			node->host->close_context(leader.ctx);
		leader.ctx = NULL;

		if (ret != ERROR_NO_KV) /* the heartbeat thread says so */
			node_complain(node, ret, &leader.err, &earlier);
		if (node->epoch && (ret == ERROR_DEPOSED || !node->has_lease)) {
			log_warning("%s no longer leads the cluster, and stands by",
				    node_name(node));
			node->epoch = 0;
			node->host->note_wait(node->host, NULL, NULL);
		}
		if (ret <= 0 && !node_stopped(node))
			kv_wait(node->cluster->kv, &heard, node_lease(node) / CHECKS_PER_LEASE);
	}
	return NULL;
}
