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

#define LOOKS_PER_LEASE 2

/* After a training that nobody asked for has failed. */
#define RETRY_LEASES 3

struct reign {
	struct cluster_node *node;
	struct catalog_context *ctx;
	double next_survey;
	char last_head[HEAD_NAME_SIZE]; /* that was trained unasked; they take turns */
	struct error err, earlier_failure, earlier_mirror_failure;
};

/* If NATS has lost its storage, a store may have a newer registry than this tuner has. */
static void recover_registry(struct reign *reign, const struct member *members, size_t count)
{
	struct cluster_node *node = reign->node;

	for (const struct member *member = members; member < members + count; member++) {
		json_t *own = registry_value(&node->registry);
		struct memory_pool pool = { 0 };
		struct signed_registry theirs;
		struct single_call call = { .operation = &registry_operation,
					    .result = &theirs,
					    .pool = &pool };

		if (registry_compare(member->report, own) > 0 &&
		    !member_call(node->cluster, member->name, ROLE_BOTH, &call, &reign->err))
			registry_adopt(&node->registry, reign->ctx->catalog, theirs.registry,
				       &reign->err);
		pool_release(&pool);
		json_decref(own);
	}
}

/* The lease is checked again first, in case this process has been frozen since it last was. */
static int take_over(struct reign *reign)
{
	struct cluster_node *node = reign->node;
	struct member *members = NULL;
	size_t count = 0;
	int64_t epoch;
	int ret = heartbeat_hold_lease(node, &reign->err);

	if (ret <= 0)
		return ret ?: error_set(&reign->err, ERROR_DEPOSED, "another tuner has the lease");
	registry_follow(&node->registry, reign->ctx->catalog, &reign->err);
	ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &reign->err);
	if (!ret)
		recover_registry(reign, members, count);
	members_free(members, count);
	ret = ret ?: registry_take_over(&node->registry, reign->ctx->catalog, &epoch, &reign->err);
	if (ret)
		return ret;

	log_note("%s now leads the cluster", node_name(node));
	node->epoch = epoch;
	reign->next_survey = 0;
	return jobs_sweep(node->cluster, &reign->err);
}

static int name_model(json_t *registry, void *context)
{
	const struct catalog_context *ctx = context;

	return registry_set_model(registry, context_backbone(ctx), &ctx->labeller->model->key);
}

/*
 * The cluster's backbone is the leader's. With @even_if_same, make sure too that the key-value
 * store has the version registry.
 */
static int uphold_registry(struct reign *reign, bool even_if_same)
{
	struct cluster_node *node = reign->node;
	json_t *registry = registry_value(&node->registry);
	bool same = !check_backbone(reign->ctx, registry, &reign->err);
	int ret;

	json_decref(registry);
	if (same && !even_if_same)
		return 0;
	ret = registry_change(&node->registry, reign->ctx->catalog, node->epoch,
			      same ? NULL : name_model, reign->ctx, &reign->err);
	if (!ret && !same)
		kv_notify(node->cluster->kv);
	return ret;
}

static void show_round(struct cluster_node *node, struct remote_session *remote_session)
{
	pthread_mutex_lock(&node->lock);
	node->remote_session = remote_session;
	pthread_mutex_unlock(&node->lock);
	if (node_stopped(node) || !node->has_lease)
		remote_session_interrupt(node);
}

/* A round may follow "forget" at once, and "gc" the round. */
static int gather_taints(struct reign *reign)
{
	struct member *members;
	size_t count;
	int ret = cluster_list(reign->node->cluster, ROLE_STORE, &members, &count, &reign->err);

	if (!ret)
		ret = taint_gather(reign->node, reign->ctx, members, count, &reign->err);
	members_free(members, count);
	return ret;
}

/* The gate needs the version that serves, but one that is lost for good must not bar all others. */
static int run_round(struct reign *reign, job_function *run, const char *job, const json_t *request)
{
	struct cluster_node *node = reign->node;
	struct remote_session remote_session;
	int ret = remote_session_init(&remote_session, node, reign->ctx, &reign->err) ?:
		uphold_registry(reign, true);

	if (!ret)
		ret = gather_taints(reign);
	if (!ret && follower_follow_heads(node, reign->ctx, &reign->err))
		log_warning("%s", reign->err.message);
	show_round(node, &remote_session);
	ret = ret ?: run(&remote_session, job, request, &reign->err);
	show_round(node, NULL);
	if (ret && (remote_session.interrupted || node_stopped(node)))
		ret = error_set(&reign->err, -ECANCELED,
				"the round was given up, since this tuner no longer leads");
	remote_session_release(&remote_session);
	return ret;
}

static bool is_done(struct reign *reign, const char *job)
{
	json_t *registry = registry_value(&reign->node->registry);
	bool done = registry_has_done(registry, job);

	json_decref(registry);
	return done;
}

/* After these, the job is for the next leader, or for when NATS is back. */
static bool is_passing(int status)
{
	return status == ERROR_NO_KV || status == ERROR_DEPOSED || status == -ECANCELED;
}

static int mark_done(json_t *registry, void *job)
{
	return registry_set_done(registry, job);
}

static int do_job(struct reign *reign, char *job, const json_t *request)
{
	const char *kind = fields_text(request, "kind");
	struct cluster_node *node = reign->node;
	int ret = 0;

	if (is_done(reign, job))
		return job_close(node->cluster, job, &reign->err);
	if (!strcmp(kind, "train") || !strcmp(kind, "rollback"))
		ret = run_round(reign, *kind == 't' ? job_train : job_roll_back, job, request);
	else
		ret = error_set(&reign->err, -EOPNOTSUPP,
				"the tuner does not know the job '%.40s': upgrade it", kind);

	if (ret && !is_passing(ret) && !is_done(reign, job)) {
		log_warning("a job failed: %s", reign->err.message);
		ret = job_set_failure(node->cluster, job, &reign->err) ?:
			registry_change(&node->registry, reign->ctx->catalog, node->epoch,
					mark_done, job, &reign->err);
	}
	return ret ?: job_remove(node->cluster, job, &reign->err);
}

static int train_unasked(struct reign *reign, const char *head)
{
	json_t *request = job_describe_training(
		&(struct train_options){ head, .compression = DEFAULT_COMPRESSION,
					 .memory = DEFAULT_TRAINING_MEMORY, .publish = true },
		true);
	struct node_host *host = reign->node->host;
	double start = clock_seconds();
	int ret = run_round(reign, job_train, NULL, request);

	json_decref(request);
	text_copy(reign->last_head, head);
	host->note_wait(host, ret == -EAGAIN ? head : NULL, &reign->err);
	if (is_passing(ret))
		return ret;
	node_complain(reign->node, ret == -EALREADY || ret == -ENODATA ? 0 : ret, &reign->err,
		      &reign->earlier_failure);

	/* However fast labels are taught, training takes at most half of the time. */
	reign->next_survey =
		2 * clock_seconds() - start + (ret ? RETRY_LEASES * node_lease(reign->node) : 0);
	return 0;
}

/* One store's trouble does not hold up the others. */
static void save_mirrors(struct reign *reign, const struct member *members, size_t count)
{
	struct cluster *cluster = reign->node->cluster;
	struct error err;
	int failure = 0;

	for (const struct member *member = members; member < members + count; member++) {
		int64_t serial = fields_number(member->report, "forgotten"), saved = 0;
		int ret = serial ? mirror_find_serial(cluster, member->name, &saved, &err) : 0;

		if (!ret && saved < serial)
			ret = mirror_save(cluster, member->name, &err);
		failure = ret ?: failure;
	}
	node_complain(reign->node, failure, &err, &reign->earlier_mirror_failure);
}

static int survey(struct reign *reign)
{
	const struct backbone *backbone = context_backbone(reign->ctx);
	struct cluster_node *node = reign->node;
	char head[HEAD_NAME_SIZE] = "";
	struct member *members;
	size_t count;
	int ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &reign->err);

	reign->next_survey = clock_seconds() + node_lease(node) / LOOKS_PER_LEASE;
	if (!ret) {
		recover_registry(reign, members, count);
		save_mirrors(reign, members, count);
		ret = taint_gather(node, reign->ctx, members, count, &reign->err);
	}
	if (!ret && node->host->retrain_after &&
	    !schedule_find(node, backbone, members, count, reign->last_head, head))
		schedule_find(node, backbone, members, count, "", head);
	members_free(members, count);
	if (!ret && !*head)
		node->host->note_wait(node->host, NULL, NULL);
	ret = ret ?: uphold_registry(reign, true);
	return ret || !*head ? ret : train_unasked(reign, head);
}

/* Returns 1 if there may be more to do at once. */
static int lead(struct reign *reign)
{
	struct cluster_node *node = reign->node;
	bool is_new = !node->epoch;
	char job[JOB_ID_SIZE];
	json_t *request = NULL;
	int ret = (is_new ? take_over(reign) : 0) ?: uphold_registry(reign, false);

	if (!ret && is_new) {
		ret = heartbeat_update_report(node, reign->ctx, &reign->err) ?:
			heartbeat_announce(node, &reign->err);
		kv_notify(node->cluster->kv);
	}
	ret = ret ?: job_next(node->cluster, job, &request, &reign->err);
	if (ret > 0)
		ret = do_job(reign, job, request) ?: 1;
	json_decref(request);
	return ret || clock_seconds() < reign->next_survey ? ret : survey(reign);
}

void *tuner_run(void *argument)
{
	struct reign reign = { argument };
	struct cluster_node *node = argument;
	struct error earlier = { "" };
	uint64_t heard = 0;

	while (!node_stopped(node)) {
		int ret = 0;

		if (node->has_lease)
			ret = node->host->open_context(node->host, &reign.ctx, &reign.err) ?:
				lead(&reign);
		if (reign.ctx)
			node->host->close_context(reign.ctx);
		reign.ctx = NULL;

		if (ret != ERROR_NO_KV) /* the heartbeat thread says so */
			node_complain(node, ret, &reign.err, &earlier);
		if (node->epoch && (ret == ERROR_DEPOSED || !node->has_lease)) {
			log_warning("%s no longer leads the cluster, and stands by",
				    node_name(node));
			node->epoch = 0;
			node->host->note_wait(node->host, NULL, NULL);
		}
		if (ret <= 0 && !node_stopped(node))
			kv_wait(node->cluster->kv, &heard, node_lease(node) / LOOKS_PER_LEASE);
	}
	return NULL;
}
