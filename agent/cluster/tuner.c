// SPDX-License-Identifier: MIT
/* A tuner's thread: while it has the lease it leads, does the jobs in the queue, and trains when that is due. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/jobs.h"
#include "cluster/round.h"
#include "train/stepper.h"

#define LOOKS_PER_LEASE 2

/* After a training that nobody asked for has failed. */
#define RETRY_LEASES 3

struct reign {
	struct cluster_node *node;
	struct site *site;
	double next_survey;
	char last_head[HEAD_NAME_SIZE]; /* that was trained unasked; they take turns */
	struct error err, earlier_failure, earlier_mirror_failure;
};

static int ask_for_ledger(struct reign *reign, const char *member)
{
	struct parcel answer = { 0 };
	struct link *link = NULL;
	int ret = cluster_dial(reign->node->cluster, member, ROLE_BOTH, &link, &reign->err) ?:
		call_make(link, json_pack("{ss}", "kind", "ledger"), (struct slice){ 0 }, &answer,
			  &reign->err);

	link_close(link);
	if (!ret)
		ret = ledger_adopt(&reign->node->ledger, reign->site->catalog,
				   json_object_get(answer.fields, "ledger"), &reign->err);
	parcel_release(&answer);
	return ret;
}

/* If the board has been lost, a store may have a newer ledger than this tuner has. */
static void recover_ledger(struct reign *reign, const struct member *members, size_t count)
{
	for (const struct member *member = members; member < members + count; member++) {
		json_t *own = ledger_value(&reign->node->ledger);

		if (ledger_compare(member->report, own) > 0)
			ask_for_ledger(reign, member->name);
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
	int ret = herald_hold_lease(node, &reign->err);

	if (ret <= 0)
		return ret ?: error_set(&reign->err, ERROR_DEPOSED, "another tuner has the lease");
	ledger_follow(&node->ledger, reign->site->catalog, &reign->err);
	ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &reign->err);
	if (!ret)
		recover_ledger(reign, members, count);
	members_free(members, count);
	ret = ret ?: ledger_take_over(&node->ledger, reign->site->catalog, &epoch, &reign->err);
	if (ret)
		return ret;

	log_note("%s now leads the cluster", node_name(node));
	node->epoch = epoch;
	reign->next_survey = 0;
	return jobs_sweep(node->cluster, &reign->err);
}

static int name_model(json_t *ledger, void *context)
{
	const struct site *site = context;

	return ledger_set_model(ledger, site_backbone(site), &site->labeller->model->key);
}

/* The cluster's backbone is the leader's. With @even_if_same, make sure too that the board has the ledger. */
static int uphold_ledger(struct reign *reign, bool even_if_same)
{
	struct cluster_node *node = reign->node;
	json_t *ledger = ledger_value(&node->ledger);
	bool same = !check_backbone(reign->site, ledger, &reign->err);
	int ret;

	json_decref(ledger);
	if (same && !even_if_same)
		return 0;
	ret = ledger_change(&node->ledger, reign->site->catalog, node->epoch,
			    same ? NULL : name_model, reign->site, &reign->err);
	if (!ret && !same)
		board_ring(node->cluster->board);
	return ret;
}

static void show_round(struct cluster_node *node, struct round *round)
{
	pthread_mutex_lock(&node->lock);
	node->round = round;
	pthread_mutex_unlock(&node->lock);
	if (node_stopped(node) || !node->has_lease)
		round_interrupt(node);
}

/* A round may follow "forget" at once, and "gc" the round. */
static int gather_taints(struct reign *reign)
{
	struct member *members;
	size_t count;
	int ret = cluster_list(reign->node->cluster, ROLE_STORE, &members, &count, &reign->err);

	if (!ret)
		ret = taint_gather(reign->node, reign->site, members, count, &reign->err);
	members_free(members, count);
	return ret;
}

/* The gate needs the version that serves, but one that is lost for good must not bar all others. */
static int run_round(struct reign *reign, job_function *run, const char *job, const json_t *request)
{
	struct cluster_node *node = reign->node;
	json_t *result = NULL;
	struct round round;
	int ret = round_init(&round, node, reign->site, &reign->err) ?: uphold_ledger(reign, true);

	if (!ret)
		ret = gather_taints(reign);
	if (!ret && follower_follow_heads(node, reign->site, &reign->err))
		log_warning("%s", reign->err.message);
	show_round(node, &round);
	ret = ret ?: run(&round, job, request, &result, &reign->err);
	show_round(node, NULL);
	if (ret && (round.interrupted || node_stopped(node)))
		ret = error_set(&reign->err, -ECANCELED,
				"the round was given up, since this tuner no longer leads");
	round_release(&round);
	json_decref(result);
	return ret;
}

static bool is_done(struct reign *reign, const char *job)
{
	json_t *ledger = ledger_value(&reign->node->ledger);
	bool done = ledger_has_done(ledger, job);

	json_decref(ledger);
	return done;
}

/* After these, the job is for the next leader, or for when NATS is back. */
static bool is_passing(int status)
{
	return status == ERROR_NO_BOARD || status == ERROR_DEPOSED || status == -ECANCELED;
}

static int mark_done(json_t *ledger, void *job)
{
	return ledger_set_done(ledger, job);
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
			ledger_change(&node->ledger, reign->site->catalog, node->epoch, mark_done,
				      job, &reign->err);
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
	const struct backbone *backbone = site_backbone(reign->site);
	struct cluster_node *node = reign->node;
	char head[HEAD_NAME_SIZE] = "";
	struct member *members;
	size_t count;
	int ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &reign->err);

	reign->next_survey = clock_seconds() + node_lease(node) / LOOKS_PER_LEASE;
	if (!ret) {
		recover_ledger(reign, members, count);
		save_mirrors(reign, members, count);
		ret = taint_gather(node, reign->site, members, count, &reign->err);
	}
	if (!ret && node->host->retrain_after &&
	    !schedule_find(node, backbone, members, count, reign->last_head, head))
		schedule_find(node, backbone, members, count, "", head);
	members_free(members, count);
	if (!ret && !*head)
		node->host->note_wait(node->host, NULL, NULL);
	ret = ret ?: uphold_ledger(reign, true);
	return ret || !*head ? ret : train_unasked(reign, head);
}

/* Returns 1 if there may be more to do at once. */
static int lead(struct reign *reign)
{
	struct cluster_node *node = reign->node;
	bool is_new = !node->epoch;
	char job[JOB_ID_SIZE];
	json_t *request = NULL;
	int ret = (is_new ? take_over(reign) : 0) ?: uphold_ledger(reign, false);

	if (!ret && is_new) {
		ret = herald_update_report(node, reign->site, &reign->err) ?:
			herald_announce(node, &reign->err);
		board_ring(node->cluster->board);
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
			ret = node->host->open_site(node->host, &reign.site, &reign.err) ?:
				lead(&reign);
		if (reign.site)
			node->host->close_site(reign.site);
		reign.site = NULL;

		if (ret != ERROR_NO_BOARD) /* the herald says so */
			node_complain(node, ret, &reign.err, &earlier);
		if (node->epoch && (ret == ERROR_DEPOSED || !node->has_lease)) {
			log_warning("%s no longer leads the cluster, and stands by",
				    node_name(node));
			node->epoch = 0;
			node->host->note_wait(node->host, NULL, NULL);
		}
		if (ret <= 0 && !node_stopped(node))
			board_wait(node->cluster->board, &heard,
				   node_lease(node) / LOOKS_PER_LEASE);
	}
	return NULL;
}
