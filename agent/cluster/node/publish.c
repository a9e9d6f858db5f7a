// SPDX-License-Identifier: MIT
/*
 * The leader's jobs, which end with a version serving. A version enters the registry only once
 * every store that it learned from, and so a second host, has stored it. Until then a failure
 * leaves nothing that serves.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "cluster/job_queue.h"
#include "cluster/node/remote_session.h"
#include "ops/train.h"
#include "train/finetune/stage.h"
#include "ops/plan.h"

/*
 * How long to wait for NATS before a finished training is given up, and for a lost stage's store.
 */
#define PATIENT_LEASES 3

struct job {
	struct train_backend backend;
	struct remote_session *remote;
	const char *id; /* NULL for a training that nobody asked for */
	bool planned; /* the planner chooses the method */

	/* The version to enter in the registry. */
	const char *head;
	int version;
	struct digest digest;
	bool serves;
	json_t *learned, *missing; /* the names of stores; NULL unless the version is new */
};

static int change_registry(struct job *job, registry_edit *edit, struct error *err)
{
	struct cluster_node *node = job->remote->node;
	double deadline = clock_seconds() + PATIENT_LEASES * node_lease(node);
	uint64_t heard = 0;

	for (;;) {
		int ret = registry_change(&node->registry, job->remote->ctx->catalog, node->epoch,
					  edit, job, err);

		if (ret != ERROR_NO_KV || node_stopped(node) || clock_seconds() >= deadline)
			return ret;
		kv_wait(node->cluster->kv, &heard, node_lease(node) / 4);
	}
}

static int take_number(json_t *registry, void *context)
{
	struct job *job = context;

	job->version = MAX(job->version, registry_last_number(registry, job->head) + 1);
	return registry_set_last_number(registry, job->head, job->version);
}

/* Past any number that this cluster, or one of its catalogs by itself, has used. */
static int number_version(struct job *job, struct error *err)
{
	const struct remote_session *remote = job->remote;
	struct head_state own;
	int ret = head_state_find(remote->ctx->catalog, &own, job->head, err);
	int last = own.last_version;

	if (ret)
		return ret;
	for (size_t i = 0; i < remote->session.count; i++)
		last = MAX(last, remote->shards[i]->opened.last_version);
	job->version = MIN(last, INT32_MAX / 2) + 1;
	return change_registry(job, take_number, err);
}

/* Each is packed once, for the receivers that do or do not have the base, and are tuners or not. */
struct offers {
	struct offer_request requests[2][2];
	struct head_version base; /* the serving version; it has no weights if there is none */
	struct digest base_digest;
};

static struct offer_request *offer_for(struct offers *offers, const struct participant *receiver)
{
	bool has_base = offers->base.weights &&
		digest_equal(&receiver->opened.serving, &offers->base_digest);

	return &offers->requests[has_base][!!(receiver->role & ROLE_TUNER)];
}

static int send_offer(struct remote_session *remote, struct participant *receiver, void *offers,
		      struct error *err)
{
	struct offer_request request = *offer_for(offers, receiver);
	uint64_t before;
	int ret;

	if (!receiver->link)
		return 0;
	before = link_bytes(receiver->link);

	/* The stores have had the tuned suffix already, to evaluate it. */
	if (receiver->role & ROLE_STORE)
		request.update.suffix.size = 0;
	ret = participant_call(receiver, &offer_operation, &request, NULL, err);
	receiver->update_bytes = link_bytes(receiver->link) - before;
	return ret;
}

static int check_holders(struct remote_session *remote, struct error *err)
{
	size_t others = 0, holders = 0;

	for (size_t i = 0; i < remote->session.count; i++) {
		struct participant *store = remote->shards[i];

		if (store->link)
			continue;
		remote_session_blame(remote, store, store->status, &store->problem);
		return error_set(err, -EIO, "%s has not stored the new version", store->name);
	}
	for (size_t i = 0; i < remote->count; i++) {
		bool other = strcmp(remote->participants[i].name, node_name(remote->node)) != 0;

		others += other;
		holders += other && remote->participants[i].link;
	}
	if (others && !holders)
		return error_set(err, -EHOSTDOWN,
				 "no second host is there to hold the new version");
	return 0;
}

/* A tuner that is also a store has its copy, with its provenance, before it comes to keep one. */
static int distribute(struct job *job, const struct head_version *version, struct error *err)
{
	struct remote_session *remote = job->remote;
	const struct backbone *backbone = context_backbone(remote->ctx);
	struct catalog *catalog = remote->ctx->catalog;
	json_t *registry = registry_sealed(&remote->node->registry);
	struct participant self = { .role = ROLE_TUNER };
	struct memory_pool pool = { 0 };
	struct offers offers = { 0 };
	int serving = 0;
	int ret = update_find(catalog, backbone, job->head, &serving, &offers.base_digest, err);

	/* Without a sound base, updates are sent whole. */
	if (ret > 0 &&
	    head_version_load(&offers.base, catalog, backbone, job->head, serving, err) <= 0)
		head_version_release(&offers.base);
	ret = MIN(ret, 0);
	for (size_t i = 0; !ret && i <= remote->count; i++) {
		const struct participant *receiver =
			i < remote->count ? &remote->participants[i] : &self;
		struct offer_request *request = offer_for(&offers, receiver);
		bool has_base = request >= offers.requests[true];

		request->registry = registry;
		request->digest = job->digest;
		if (!request->update.head)
			ret = update_pack(&request->update, &pool, version,
					  has_base ? &offers.base : NULL,
					  receiver->role & ROLE_TUNER, err);
	}
	if (!ret)
		ret = remote_session_visit(remote, send_offer, &offers, err);
	if (!ret)
		ret = check_holders(remote, err);
	if (!ret)
		ret = update_install(catalog, backbone, &offer_for(&offers, &self)->update,
				     &job->digest, NULL, err);
	head_version_release(&offers.base);
	pool_release(&pool);
	json_decref(registry);
	return ret;
}

static int enter_version(json_t *registry, void *context)
{
	const struct job *job = context;
	const struct backbone *backbone = context_backbone(job->remote->ctx);

	if (registry_add_version(registry, backbone, job->head, job->version, &job->digest))
		return -1;
	if (job->learned &&
	    registry_set_stores(registry, backbone, job->head, job->version, job->learned,
				job->missing))
		return -1;
	if (job->serves && registry_set_serving(registry, backbone, job->head, job->version))
		return -1;
	return registry_set_done(registry, job->id);
}

static int settle(struct remote_session *remote, struct participant *member, void *request,
		  struct error *err)
{
	struct settle_result result = { 0 };
	int ret;

	if (!member->link)
		return 0;
	ret = participant_call(member, &settle_operation, request, &result, err);
	member->relabelled = result.relabelled;
	return ret == ERROR_NO_KV ? -EIO : ret;
}

static int record_result(struct job *job, json_t *result, struct error *err)
{
	if (remote_session_describe(job->remote, result))
		return error_memory(err);
	if (json_dumpb(result, NULL, 0, JSON_COMPACT) > KV_VALUE_LIMIT / 2)
		json_array_clear(json_object_get(json_object_get(result, "summary"), "classes"));
	return job->id ? job_set_result(job->remote->node->cluster, job->id, result, err) : 0;
}

/*
 * The result goes first, so that it is there if this tuner dies after the registry has changed. A
 * store that fails from then on catches up by itself. This takes over @result.
 */
static int publish(struct job *job, json_t *result, struct error *err)
{
	struct remote_session *remote = job->remote;
	struct cluster_node *node = remote->node;
	struct signed_registry request;
	int ret = record_result(job, result, err);

	if (!ret)
		ret = change_registry(job, enter_version, err);
	if (ret)
		goto out;
	request.registry = registry_sealed(&node->registry);
	ret = remote_session_visit(remote, settle, &request, err);
	json_decref(request.registry);
	if (!ret)
		ret = follower_follow_heads(node, remote->ctx, err);
	if (!ret)
		ret = heartbeat_update_report(node, remote->ctx, err);
	if (!ret)
		ret = heartbeat_announce(node, err);
	kv_notify(node->cluster->kv);
	if (!ret)
		ret = record_result(job, result, err);
out:
	json_decref(result);
	return ret;
}

/* What the stores announced may be out of date by now. */
static int confirm_due(struct remote_session *remote, struct train_options *options,
		       struct error *err)
{
	json_t *head_states = json_object();

	for (size_t i = 0; i < remote->session.count; i++)
		json_object_set(head_states, remote->shards[i]->name,
				remote->shards[i]->opened.head_state);
	options->reason = schedule_reason(remote->node, context_backbone(remote->ctx),
					  options->head, head_states);
	json_decref(head_states);
	if (!options->reason)
		return error_set(err, -EALREADY, "no store that is present has anything new");
	return 0;
}

static int open_stores(struct train_backend *backend, struct training_session **session,
		       struct train_options *options, struct train_report *report,
		       struct error *err)
{
	struct job *job = container_of(backend, struct job, backend);
	int ret = remote_session_connect(job->remote, options->head, options->memory, err);
	struct plan_hosts hosts = remote_session_hosts(job->remote);
	double examples = 0;

	*session = &job->remote->session;
	if (!ret && !job->id)
		ret = confirm_due(job->remote, options, err);
	if (ret)
		return ret;
	for (size_t i = 0; i < hosts.session->count; i++)
		examples += (double)job->remote->shards[i]->opened.examples;
	options->slices = options->slices ?: planner_slices(examples, hosts.session->count);
	return plan_training(options, &hosts, job->planned, &report->chosen, err);
}

static int list_stores(struct job *job, struct error *err)
{
	json_array_clear(job->learned);
	json_array_clear(job->missing);
	for (size_t i = 0; i < job->remote->count; i++) {
		const struct participant *store = &job->remote->participants[i];

		if (!(store->role & ROLE_STORE) || (store->link && !store->opened.examples))
			continue;
		if (json_array_append_new(store->link ? job->learned : job->missing,
					  json_string(store->name)))
			return error_memory(err);
	}
	return 0;
}

/*
 * The gate compares on the examples that are there, so it cannot see what went with a store, or
 * what a store has lost. Classes may go only if their labels were removed.
 */
static void check_stores(const struct job *job, struct train_report *report)
{
	const struct remote_session *remote = job->remote;
	json_t *registry = registry_value(&remote->node->registry);
	const json_t *head =
		json_object_get(registry_heads(registry, context_backbone(remote->ctx)), job->head);
	int serving = (int)fields_number(head, "serving");

	for (size_t i = 0; serving && i < remote->count; i++) {
		const struct participant *store = &remote->participants[i];

		if (!(store->role & ROLE_STORE) ||
		    !registry_version_learned_from(registry_version(head, serving), store->name))
			continue;
		if (!store->link && report->dropped_classes)
			train_hold_back(report, LACKS_CLASSES "%s is missing",
					text_number(report->dropped_classes), serving, store->name);
		else if (!store->link)
			train_hold_back(report, "version %d learned from %s, which is missing",
					serving, store->name);
		else if (report->dropped_classes && store->opened.intact_version != serving)
			train_hold_back(report,
					LACKS_CLASSES
					"%s has been restored, repaired or wiped since then",
					text_number(report->dropped_classes), serving, store->name);
	}
	json_decref(registry);
}

static int commit_version(struct train_backend *backend, struct train_report *report,
			  const struct train_options *options, struct error *err)
{
	struct job *job = container_of(backend, struct job, backend);
	struct head_version *version = &report->head_version;
	int ret = number_version(job, err);

	if (!ret)
		ret = list_stores(job, err);
	if (ret)
		return ret;
	if (!options->force)
		check_stores(job, report);
	job->serves = report->published;
	version->stored.version = job->version;
	update_round(version);
	ret = update_digest(&job->digest, version, err);
	if (!ret)
		ret = distribute(job, version, err);
	if (ret)
		return ret;
	return publish(job, train_report_describe(report), err);
}

/* A store may hold a stage that no other has room for, so fine-tuning waits for it. */
static bool retry_without_store(struct train_backend *backend, const struct train_options *options)
{
	struct remote_session *remote = container_of(backend, struct job, backend)->remote;
	const struct participant *lost = remote->culprit;
	bool deep = options->recipe.split;

	if ((deep && remote->status == ERROR_DIVERGED) || !remote_session_drop_culprit(remote))
		return false;
	if (deep)
		remote_session_await(remote, lost, PATIENT_LEASES * node_lease(remote->node));
	return true;
}

static void log_outcome(const struct train_report *report)
{
	const struct training *training = &report->head_version.training;
	const struct stored_head *head = &report->head_version.stored;

	if (report->published)
		log_note("published version %d of the head '%s', trained by %s on %s examples%s%s",
			 head->version, head->name, training->method,
			 text_number(training->examples), *training->note ? " for " : "",
			 training->note);
	else if (*report->objection.message)
		log_warning("version %d of the head '%s' is not published: %s", head->version,
			    head->name, report->objection.message);
}

int job_train(struct remote_session *remote, const char *id, const json_t *request,
	      struct error *err)
{
	struct train_options options = {
		.patient = !id,
		.pool = remote->node->host->pool,
		.ctx = remote->ctx,
		.job = id,
	};
	struct job job = {
		.backend = { .open = open_stores,
			     .commit = commit_version,
			     .may_retry = retry_without_store },
		.remote = remote,
		.id = id,
	};
	struct train_report report = { 0 };
	int ret = job_read_training(&options, request, err);

	if (ret < 0)
		return ret;
	job.planned = ret;
	job.head = options.head;
	job.learned = json_array();
	job.missing = json_array();
	ret = 0;
	if (options.method == METHOD_CENTRAL)
		ret = node_borrow_inference_queue(remote->node, &options.inference_queue, err);
	if (!ret)
		ret = train_head(&report, &job.backend, context_backbone(remote->ctx), &options,
				 err);
	node_return_inference_queue(remote->node, options.inference_queue);
	if (!ret)
		log_outcome(&report);
	train_report_release(&report);
	json_decref(job.learned);
	json_decref(job.missing);
	return ret;
}

int job_roll_back(struct remote_session *remote, const char *id, const json_t *request,
		  struct error *err)
{
	struct job job = {
		.remote = remote,
		.id = id,
		.head = fields_text(request, "head"),
		.version = (int)fields_number(request, "version"),
		.serves = true,
	};
	int ret = update_find(remote->ctx->catalog, context_backbone(remote->ctx), job.head,
			      &job.version, &job.digest, err);

	if (!ret)
		return error_set(err, -ENOENT,
				 "the tuner does not have version %d of the head '%.80s': see "
				 "'ndpipe model history'",
				 job.version, job.head);
	if (ret > 0)
		ret = remote_session_connect(remote, NULL, 0, err);
	if (ret)
		return ret;
	return publish(&job, json_pack("{si}", "version", job.version), err);
}
