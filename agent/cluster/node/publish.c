// SPDX-License-Identifier: MIT
/*
 * The leader's jobs, which end with a version serving. A version enters the version registry only
 * once every store that it learned from, and so a second host, has stored it. Until then a failure
 * leaves nothing that serves.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/activation_caches.h"
#include "catalog/taught_labels.h"
#include "cluster/job_queue.h"
#include "cluster/node/remote_session.h"
#include "cluster/head_update.h"
#include "train/plan/finetune_planner.h"

/*
 * For NATS to return, before a finished training is thrown away; and for a deep training's lost
 * store.
 */
#define PATIENT_LEASES 3

struct release {
	struct remote_session *remote_session;
	const char *job;
	char head[HEAD_NAME_SIZE];
	int version;
	struct digest digest;
	bool serves;
	json_t *learned, *missing; /* the names of stores; NULL unless the version is new */
};

static int change_registry(struct release *release, registry_edit *edit, struct error *err)
{
	struct cluster_node *node = release->remote_session->node;
	double deadline = clock_seconds() + PATIENT_LEASES * node_lease(node);
	uint64_t heard = 0;
	int ret;

	while ((ret = registry_change(&node->registry, release->remote_session->ctx->catalog,
				      node->epoch, edit, release, err)) == ERROR_NO_KV &&
	       !node_stopped(node) && clock_seconds() < deadline)
		kv_wait(node->cluster->kv, &heard, node_lease(node) / 4);
	return ret;
}

/* Past any number that this cluster, or one of its catalogs by itself, has used. */
static int take_number(json_t *registry, void *context)
{
	struct release *release = context;

	release->version = MAX(release->version, registry_last_number(registry, release->head) + 1);
	return registry_set_last_number(registry, release->head, release->version);
}

static int enter_version(json_t *registry, void *context)
{
	const struct release *release = context;
	const struct backbone *backbone = context_backbone(release->remote_session->ctx);

	return registry_add_version(registry, backbone, release->head, release->version,
				    &release->digest) ||
		(release->learned &&
		 registry_set_stores(registry, backbone, release->head, release->version,
				     release->learned, release->missing)) ||
		(release->serves &&
		 registry_set_serving(registry, backbone, release->head, release->version)) ||
		registry_set_done(registry, release->job);
}

static int number_version(struct release *release, struct error *err)
{
	struct remote_session *remote_session = release->remote_session;
	struct head_state own;
	int ret = head_state_find(remote_session->ctx->catalog, &own, release->head, err);
	int64_t last = own.last_version;

	for (size_t i = 0; i < remote_session->session.count; i++)
		last = MAX(
			last,
			fields_number(json_object_get(remote_session->seats[i]->opening, "course"),
				      "last"));
	release->version = (int)MIN(last, INT32_MAX / 2) + 1;
	return ret ?: change_registry(release, take_number, err);
}

/* Packed once for each kind of receiver: by whether it has the base, and whether it is a tuner. */
struct offering {
	struct message updates[2][2];
	char base[DIGEST_HEX_SIZE];
	size_t suffix_size;
};

static struct message *choose_update(struct offering *offering, const struct participant *receiver)
{
	bool has_base = *offering->base &&
		!strcmp(fields_text(receiver->opening, "serving"), offering->base);

	return &offering->updates[has_base][!!(receiver->role & ROLE_TUNER)];
}

static int pack_update(struct offering *offering, const struct participant *receiver,
		       const struct release *release, const struct head_version *head_version,
		       const struct head_version *base, struct error *err)
{
	struct message *update = choose_update(offering, receiver);
	char hex[DIGEST_HEX_SIZE];

	if (update->fields)
		return 0;
	update->fields = json_pack("{ss ss so}", "kind", "offer", "digest",
				   digest_to_hex(&release->digest, hex), "ledger",
				   registry_sealed(&release->remote_session->node->registry));
	return update_pack(update, head_version, update < offering->updates[true] ? NULL : base,
			   receiver->role & ROLE_TUNER, err);
}

/* The stores have had the tuned suffix already, to judge it. */
static int offer(struct remote_session *remote_session, struct participant *receiver, void *context,
		 struct error *err)
{
	struct offering *offering = context;
	const struct message *update = choose_update(offering, receiver);
	struct slice data = { update->data.data,
			      update->data.size -
				      (receiver->role & ROLE_STORE ? offering->suffix_size : 0) };
	uint64_t before = link_bytes(receiver->link);
	struct message answer = { 0 };
	int ret = link_send(receiver->link, json_incref(update->fields), data, err) ?:
		call_hear(receiver->link, MIB, NULL, NULL, &answer, &receiver->refused, err);

	receiver->update_bytes = link_bytes(receiver->link) - before;
	message_release(&answer);
	return ret;
}

static int check_holders(struct remote_session *remote_session, struct error *err)
{
	size_t others = 0, holders = 0;

	for (size_t i = 0; i < remote_session->session.count; i++) {
		if (remote_session->seats[i]->link)
			continue;
		remote_session_blame(remote_session, remote_session->seats[i],
				     remote_session->seats[i]->status,
				     &remote_session->seats[i]->problem);
		return error_set(err, -EIO, "%s has not stored the new version",
				 remote_session->seats[i]->name);
	}
	for (size_t i = 0; i < remote_session->count; i++) {
		bool other = strcmp(remote_session->participants[i].name,
				    node_name(remote_session->node)) != 0;

		others += other;
		holders += other && remote_session->participants[i].link;
	}
	return others && !holders ?
		error_set(err, -EHOSTDOWN, "no second host is there to hold the new version") :
		0;
}

/* Needs a snapshot. Without a sound base, updates are sent whole. */
static int load_base(struct offering *offering, struct head_version *base,
		     const struct release *release, struct error *err)
{
	struct catalog_context *ctx = release->remote_session->ctx;
	struct digest digest;
	int serving = 0;
	int ret = update_find(ctx->catalog, context_backbone(ctx), release->head, &serving, &digest,
			      err);

	if (ret > 0 &&
	    head_version_load(base, ctx->catalog, context_backbone(ctx), release->head, serving,
			      err) > 0)
		digest_to_hex(&digest, offering->base);
	return MIN(ret, 0);
}

/*
 * If the tuner is also a store that took part, it has its own copy by the time that it comes to
 * keep one.
 */
static int distribute(struct release *release, const struct head_version *head_version,
		      struct error *err)
{
	struct participant self = { .role = ROLE_TUNER };
	struct remote_session *remote_session = release->remote_session;
	struct catalog *catalog = remote_session->ctx->catalog;
	struct offering offering = { .suffix_size = head_version->suffix.size };
	struct head_version base = { 0 };
	int ret = catalog_begin_read(catalog, err) ?: load_base(&offering, &base, release, err);

	ret = catalog_end(catalog, ret, err) ?:
		pack_update(&offering, &self, release, head_version, NULL, err);
	for (size_t i = 0; !ret && i < remote_session->count; i++)
		ret = pack_update(&offering, &remote_session->participants[i], release,
				  head_version, &base, err);
	ret = ret							    ?:
		remote_session_visit(remote_session, offer, &offering, err) ?:
		check_holders(remote_session, err);
	if (!ret)
		ret = update_install(catalog, context_backbone(remote_session->ctx),
				     choose_update(&offering, &self), &release->digest, NULL, err);

	for (int i = 0; i < 4; i++)
		message_release(&offering.updates[i / 2][i % 2]);
	head_version_release(&base);
	return ret;
}

static int settle(struct remote_session *remote_session, struct participant *member, void *request,
		  struct error *err)
{
	struct message answer;
	int ret = call_make(member->link, json_incref(request), (struct slice){ 0 }, &answer, err);

	member->relabelled = fields_number(answer.fields, "relabelled");
	message_release(&answer);
	return ret == ERROR_NO_KV ? -EIO : ret;
}

static int record_result(struct release *release, json_t *result, struct error *err)
{
	json_t *summary = json_object_get(result, "summary");

	if (remote_session_describe(release->remote_session, result))
		return error_memory(err);
	if (json_dumpb(result, NULL, 0, JSON_COMPACT) > KV_VALUE_LIMIT / 2)
		json_array_clear(json_object_get(summary, "classes"));
	return release->job ?
		job_set_result(release->remote_session->node->cluster, release->job, result, err) :
		0;
}

/*
 * The result goes first, so that it is there if this tuner dies after the version registry has
 * changed. A store that fails from then on catches up by itself.
 */
static int publish(struct release *release, json_t *result, struct error *err)
{
	struct remote_session *remote_session = release->remote_session;
	json_t *request;
	int ret =
		record_result(release, result, err) ?: change_registry(release, enter_version, err);

	if (ret)
		return ret;
	request = json_pack("{ss so}", "kind", "settle", "ledger",
			    registry_sealed(&remote_session->node->registry));
	ret = remote_session_visit(remote_session, settle, request, err);
	json_decref(request);
	ret = ret ?: follower_follow_heads(remote_session->node, remote_session->ctx, err);
	ret = ret									?:
		heartbeat_update_report(remote_session->node, remote_session->ctx, err) ?:
		heartbeat_announce(remote_session->node, err);
	kv_notify(remote_session->node->cluster->kv);
	return ret ?: record_result(release, result, err);
}

/* What the stores announced may be out of date by now. */
static int confirm_due(struct remote_session *remote_session, struct train_options *options,
		       struct error *err)
{
	json_t *head_states = json_object();

	for (size_t i = 0; i < remote_session->session.count; i++)
		json_object_set(head_states, remote_session->seats[i]->name,
				json_object_get(remote_session->seats[i]->opening, "course"));
	options->reason =
		schedule_reason(remote_session->node, context_backbone(remote_session->ctx),
				options->head, head_states);
	json_decref(head_states);
	return options->reason ?
		0 :
		error_set(err, -EALREADY, "no store that is present has anything new");
}

static int lay_out(struct remote_session *remote_session, struct train_options *options,
		   bool planned, const char **why, struct error *err)
{
	const struct recipe *recipe = &options->recipe;
	struct plan_facts facts = { .compression = options->compression };
	struct strategy strategy = { remote_session->ctx->labeller->model, recipe, &facts,
				     &options->pool, planned ? -1 : (int)options->method };
	bool chooses =
		planned || options->method == METHOD_PIPELINE || !strcmp(recipe->split, SPLIT_AUTO);
	int ret = remote_session_measure(remote_session, &facts, recipe->coding, chooses, err);

	facts.class_count = MAX(facts.class_count, 1);
	ret = ret ?: strategy_choose(&strategy, err);
	if (!ret) {
		options->method = strategy.chosen->method;
		options->layout = strategy.chosen->layout;
		*why = strategy.why;
	}
	strategy_release(&strategy);
	free(facts.stores);
	return ret;
}

static int plan(struct remote_session *remote_session, struct train_options *options, bool planned,
		const char **why, struct error *err)
{
	struct plan_facts facts = { .compression = options->compression };
	double examples = 0;
	int ret = 0;

	if (options->recipe.split)
		ret = lay_out(remote_session, options, planned, why, err);
	else if (planned)
		ret = remote_session_measure(remote_session, &facts, CODING_FP16, false, err);
	if (!ret && facts.class_count)
		options->method = planner_choose(&facts, why);
	free(facts.stores);
	for (size_t i = 0; i < remote_session->session.count; i++)
		examples += (double)fields_number(remote_session->seats[i]->opening, "examples");
	options->slices =
		options->slices ?: planner_slices(examples, remote_session->session.count);
	return ret;
}

/* The gate compares on the examples that are there, and so cannot see what went with a store. */
static void mind_missing_stores(const struct release *release, struct train_report *report)
{
	struct remote_session *remote_session = release->remote_session;
	json_t *registry = registry_value(&remote_session->node->registry);
	const json_t *head = json_object_get(
		registry_heads(registry, context_backbone(remote_session->ctx)), release->head);
	int serving = (int)fields_number(head, "serving");

	for (size_t i = 0; serving && i < json_array_size(release->missing); i++) {
		const char *store = json_string_value(json_array_get(release->missing, i));

		if (!registry_version_learned_from(registry_version(head, serving), store))
			continue;
		if (report->dropped_classes)
			error_format(&report->objection,
				     "it lacks %s of version %d's classes, and %s is missing",
				     text_number(report->dropped_classes), serving, store);
		else
			error_format(&report->objection,
				     "version %d learned from %s, which is missing", serving,
				     store);
		text_copy(report->head_version.training.note, report->objection.message);
		report->published = false;
	}
	json_decref(registry);
}

static int list_stores(struct release *release, struct error *err)
{
	const struct remote_session *remote_session = release->remote_session;

	json_array_clear(release->learned);
	json_array_clear(release->missing);
	for (size_t i = 0; i < remote_session->count; i++) {
		const struct participant *store = &remote_session->participants[i];

		if (!(store->role & ROLE_STORE) ||
		    (store->link && !fields_number(store->opening, "examples")))
			continue;
		if (json_array_append_new(store->link ? release->learned : release->missing,
					  json_string(store->name)))
			return error_memory(err);
	}
	return 0;
}

static int attempt(struct release *release, struct train_report *report,
		   struct train_options options, bool planned, const char **why, struct error *err)
{
	struct remote_session *remote_session = release->remote_session;
	struct catalog_context *ctx = remote_session->ctx;
	int ret = remote_session_convene(remote_session, options.head, options.memory, err);

	if (!ret && !release->job)
		ret = confirm_due(remote_session, &options, err);
	ret = ret ?: plan(remote_session, &options, planned, why, err);
	if (!ret && options.method == METHOD_CENTRAL)
		ret = node_borrow_inference_queue(remote_session->node, &options.inference_queue,
						  err);
	ret = ret ?:
		train_session(report, &remote_session->session, ctx->catalog, context_backbone(ctx),
			      &options, err);
	node_return_inference_queue(remote_session->node, options.inference_queue);
	ret = ret ?: number_version(release, err);
	if (ret)
		return ret;

	ret = list_stores(release, err);
	if (ret)
		return ret;
	if (!options.force)
		mind_missing_stores(release, report);
	release->serves = report->published;
	report->head_version.stored.version = release->version;
	update_round(&report->head_version);
	return update_digest(&release->digest, &report->head_version, err) ?:
		distribute(release, &report->head_version, err);
}

static void announce(const struct train_report *report)
{
	const struct head_version *head_version = &report->head_version;

	if (report->published)
		log_note("published version %d of the head '%s', trained by %s on %s examples%s%s",
			 head_version->stored.version, head_version->stored.name,
			 head_version->training.method,
			 text_number(head_version->training.examples),
			 *head_version->training.note ? " for " : "", head_version->training.note);
	else if (*report->objection.message)
		log_warning("version %d of the head '%s' is not published: %s",
			    head_version->stored.version, head_version->stored.name,
			    report->objection.message);
}

/* A store may hold a stage that no other has room for, so it is worth waiting for. */
static bool excuse(struct remote_session *remote_session, bool deep)
{
	const struct participant *lost = remote_session->culprit;

	if ((deep && remote_session->status == ERROR_DIVERGED) ||
	    !remote_session_excuse(remote_session))
		return false;
	if (deep)
		remote_session_await(remote_session, lost,
				     PATIENT_LEASES * node_lease(remote_session->node));
	return true;
}

int job_train(struct remote_session *remote_session, const char *job, const json_t *request,
	      json_t **result, struct error *err)
{
	struct train_options options = { .patient = !job,
					 .pool = remote_session->node->host->pool,
					 .ctx = remote_session->ctx,
					 .job = job };
	struct release release = { remote_session, job };
	struct train_report report = { 0 };
	const char *why = NULL;
	int ret, planned = job_read_training(&options, request, err);

	if (planned < 0)
		return planned;
	text_copy(release.head, options.head);
	release.learned = json_array();
	release.missing = json_array();
	do {
		train_report_release(&report);
		ret = attempt(&release, &report, options, planned, &why, err);
	} while (ret && excuse(remote_session, options.recipe.split));

	*result = ret ? NULL : train_report_describe(&report);
	if (!ret && json_object_update_new(*result, json_pack("{ss*}", "chosen", why)))
		ret = error_memory(err);
	ret = ret ?: publish(&release, *result, err);
	if (!ret)
		announce(&report);
	if (!ret && options.recipe.split &&
	    checkpoints_remove(remote_session->ctx->catalog, options.head, err))
		log_warning("%s", err->message);
	train_report_release(&report);
	json_decref(release.learned);
	json_decref(release.missing);
	return ret;
}

int job_roll_back(struct remote_session *remote_session, const char *job, const json_t *request,
		  json_t **result, struct error *err)
{
	struct release release = { remote_session, job,
				   .version = (int)fields_number(request, "version"),
				   .serves = true };
	int ret;

	text_copy(release.head, fields_text(request, "head"));
	ret = update_find(remote_session->ctx->catalog, context_backbone(remote_session->ctx),
			  release.head, &release.version, &release.digest, err);
	if (ret <= 0)
		return ret ?:
			     error_set(err, -ENOENT,
				       "the tuner does not have version %d of the head '%s': see "
					    "'ndpipe model history'",
				       release.version, release.head);

	*result = json_pack("{si}", "version", release.version);
	return remote_session_convene(remote_session, NULL, 0, err) ?:
								      publish(&release, *result, err);
}
