// SPDX-License-Identifier: MIT
/*
 * The leader's jobs, which end with a version serving. A version enters the ledger only once every store that
 * it learned from, and so a second host, has stored it. Until then a failure leaves nothing that serves.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/caches.h"
#include "catalog/taught.h"
#include "cluster/jobs.h"
#include "cluster/round.h"
#include "cluster/update.h"
#include "train/deep/strategy.h"

/* For NATS to return, before a finished training is thrown away; and for a deep training's lost store. */
#define PATIENT_LEASES 3

struct release {
	struct round *round;
	const char *job;
	char head[HEAD_NAME_SIZE];
	int version;
	struct digest digest;
	bool serves;
	json_t *learned, *missing; /* the names of stores; NULL unless the version is new */
};

static int change_ledger(struct release *release, ledger_edit *edit, struct error *err)
{
	struct cluster_node *node = release->round->node;
	double deadline = clock_seconds() + PATIENT_LEASES * node_lease(node);
	uint64_t heard = 0;
	int ret;

	while ((ret = ledger_change(&node->ledger, release->round->site->catalog, node->epoch, edit,
				    release, err)) == ERROR_NO_BOARD &&
	       !node_stopped(node) && clock_seconds() < deadline)
		board_wait(node->cluster->board, &heard, node_lease(node) / 4);
	return ret;
}

/* Past any number that this cluster, or one of its catalogs by itself, has used. */
static int take_number(json_t *ledger, void *context)
{
	struct release *release = context;

	release->version = MAX(release->version, ledger_last_number(ledger, release->head) + 1);
	return ledger_set_last_number(ledger, release->head, release->version);
}

static int enter_version(json_t *ledger, void *context)
{
	const struct release *release = context;
	const struct backbone *backbone = site_backbone(release->round->site);

	return ledger_add_version(ledger, backbone, release->head, release->version,
				  &release->digest) ||
		(release->learned &&
		 ledger_set_stores(ledger, backbone, release->head, release->version,
				   release->learned, release->missing)) ||
		(release->serves &&
		 ledger_set_serving(ledger, backbone, release->head, release->version)) ||
		ledger_set_done(ledger, release->job);
}

static int number_version(struct release *release, struct error *err)
{
	struct round *round = release->round;
	struct course own;
	int ret = course_find(round->site->catalog, &own, release->head, err);
	int64_t last = own.last_version;

	for (size_t i = 0; i < round->circle.count; i++)
		last = MAX(
			last,
			fields_number(json_object_get(round->seats[i]->opening, "course"), "last"));
	release->version = (int)MIN(last, INT32_MAX / 2) + 1;
	return ret ?: change_ledger(release, take_number, err);
}

/* Packed once for each kind of receiver: by whether it has the base, and whether it is a tuner. */
struct offering {
	struct parcel updates[2][2];
	char base[DIGEST_HEX_SIZE];
	size_t tail_size;
};

static struct parcel *choose_update(struct offering *offering, const struct participant *receiver)
{
	bool has_base = *offering->base &&
		!strcmp(fields_text(receiver->opening, "serving"), offering->base);

	return &offering->updates[has_base][!!(receiver->role & ROLE_TUNER)];
}

static int pack_update(struct offering *offering, const struct participant *receiver,
		       const struct release *release, const struct edition *edition,
		       const struct edition *base, struct error *err)
{
	struct parcel *update = choose_update(offering, receiver);
	char hex[DIGEST_HEX_SIZE];

	if (update->fields)
		return 0;
	update->fields = json_pack("{ss ss so}", "kind", "offer", "digest",
				   digest_to_hex(&release->digest, hex), "ledger",
				   ledger_sealed(&release->round->node->ledger));
	return update_pack(update, edition, update < offering->updates[true] ? NULL : base,
			   receiver->role & ROLE_TUNER, err);
}

/* The stores have had the tail already, to judge it. */
static int offer(struct round *round, struct participant *receiver, void *context,
		 struct error *err)
{
	struct offering *offering = context;
	const struct parcel *update = choose_update(offering, receiver);
	struct slice data = { update->data.data,
			      update->data.size -
				      (receiver->role & ROLE_STORE ? offering->tail_size : 0) };
	uint64_t before = link_bytes(receiver->link);
	struct parcel answer = { 0 };
	int ret = link_send(receiver->link, json_incref(update->fields), data, err) ?:
		call_hear(receiver->link, MIB, NULL, NULL, &answer, &receiver->refused, err);

	receiver->update_bytes = link_bytes(receiver->link) - before;
	parcel_release(&answer);
	return ret;
}

static int check_holders(struct round *round, struct error *err)
{
	size_t others = 0, holders = 0;

	for (size_t i = 0; i < round->circle.count; i++) {
		if (round->seats[i]->link)
			continue;
		round->circle.blame(&round->circle, i, round->seats[i]->status,
				    &round->seats[i]->problem);
		return error_set(err, -EIO, "%s has not stored the new version",
				 round->seats[i]->name);
	}
	for (size_t i = 0; i < round->count; i++) {
		bool other = strcmp(round->participants[i].name, node_name(round->node)) != 0;

		others += other;
		holders += other && round->participants[i].link;
	}
	return others && !holders ?
		error_set(err, -EHOSTDOWN, "no second host is there to hold the new version") :
		0;
}

/* Needs a snapshot. Without a sound base, updates are sent whole. */
static int load_base(struct offering *offering, struct edition *base, const struct release *release,
		     struct error *err)
{
	struct site *site = release->round->site;
	struct digest digest;
	int serving = 0;
	int ret = update_find(site->catalog, site_backbone(site), release->head, &serving, &digest,
			      err);

	if (ret > 0 &&
	    edition_load(base, site->catalog, site_backbone(site), release->head, serving, err) > 0)
		digest_to_hex(&digest, offering->base);
	return MIN(ret, 0);
}

/* If the tuner is also a store that took part, it has its own copy by the time that it comes to keep one. */
static int distribute(struct release *release, const struct edition *edition, struct error *err)
{
	struct participant self = { .role = ROLE_TUNER };
	struct round *round = release->round;
	struct catalog *catalog = round->site->catalog;
	struct offering offering = { .tail_size = edition->tail.size };
	struct edition base = { 0 };
	int ret = catalog_begin_read(catalog, err) ?: load_base(&offering, &base, release, err);

	ret = catalog_end(catalog, ret, err) ?:
		pack_update(&offering, &self, release, edition, NULL, err);
	for (size_t i = 0; !ret && i < round->count; i++)
		ret = pack_update(&offering, &round->participants[i], release, edition, &base, err);
	ret = ret ?: round_visit(round, offer, &offering, err) ?: check_holders(round, err);
	if (!ret)
		ret = update_install(catalog, site_backbone(round->site),
				     choose_update(&offering, &self), &release->digest, NULL, err);

	for (int i = 0; i < 4; i++)
		parcel_release(&offering.updates[i / 2][i % 2]);
	edition_release(&base);
	return ret;
}

static int settle(struct round *round, struct participant *member, void *request, struct error *err)
{
	struct parcel answer;
	int ret = call_make(member->link, json_incref(request), (struct slice){ 0 }, &answer, err);

	member->relabelled = fields_number(answer.fields, "relabelled");
	parcel_release(&answer);
	return ret == ERROR_NO_BOARD ? -EIO : ret;
}

static int record_result(struct release *release, json_t *result, struct error *err)
{
	json_t *summary = json_object_get(result, "summary");

	if (round_describe(release->round, result))
		return error_memory(err);
	if (json_dumpb(result, NULL, 0, JSON_COMPACT) > BOARD_VALUE_LIMIT / 2)
		json_array_clear(json_object_get(summary, "classes"));
	return release->job ?
		job_set_result(release->round->node->cluster, release->job, result, err) :
		0;
}

/*
 * The result goes first, so that it is there if this tuner dies after the ledger has changed. A store that
 * fails from then on catches up by itself.
 */
static int publish(struct release *release, json_t *result, struct error *err)
{
	struct round *round = release->round;
	json_t *request;
	int ret = record_result(release, result, err) ?: change_ledger(release, enter_version, err);

	if (ret)
		return ret;
	request = json_pack("{ss so}", "kind", "settle", "ledger",
			    ledger_sealed(&round->node->ledger));
	ret = round_visit(round, settle, request, err);
	json_decref(request);
	ret = ret ?: follower_follow_heads(round->node, round->site, err);
	ret = ret						    ?:
		herald_update_report(round->node, round->site, err) ?:
		herald_announce(round->node, err);
	board_ring(round->node->cluster->board);
	return ret ?: record_result(release, result, err);
}

/* What the stores announced may be out of date by now. */
static int confirm_due(struct round *round, struct train_options *options, struct error *err)
{
	json_t *courses = json_object();

	for (size_t i = 0; i < round->circle.count; i++)
		json_object_set(courses, round->seats[i]->name,
				json_object_get(round->seats[i]->opening, "course"));
	options->reason =
		schedule_reason(round->node, site_backbone(round->site), options->head, courses);
	json_decref(courses);
	return options->reason ?
		0 :
		error_set(err, -EALREADY, "no store that is present has anything new");
}

static int lay_out(struct round *round, struct train_options *options, bool planned,
		   const char **why, struct error *err)
{
	const struct recipe *recipe = &options->recipe;
	struct plan_facts facts = { .compression = options->compression };
	struct strategy strategy = { round->site->labeller->model, recipe, &facts, &options->crew,
				     planned ? -1 : (int)options->method };
	bool chooses =
		planned || options->method == METHOD_PIPELINE || !strcmp(recipe->split, SPLIT_AUTO);
	int ret = round_measure(round, &facts, recipe->coding, chooses, err);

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

static int plan(struct round *round, struct train_options *options, bool planned, const char **why,
		struct error *err)
{
	struct plan_facts facts = { .compression = options->compression };
	double examples = 0;
	int ret = 0;

	if (options->recipe.split)
		ret = lay_out(round, options, planned, why, err);
	else if (planned)
		ret = round_measure(round, &facts, CODING_FP16, false, err);
	if (!ret && facts.class_count)
		options->method = planner_choose(&facts, why);
	free(facts.stores);
	for (size_t i = 0; i < round->circle.count; i++)
		examples += (double)fields_number(round->seats[i]->opening, "examples");
	options->slices = options->slices ?: planner_slices(examples, round->circle.count);
	return ret;
}

/* The gate compares on the examples that are there, and so cannot see what went with a store. */
static void mind_missing_stores(const struct release *release, struct train_report *report)
{
	struct round *round = release->round;
	json_t *ledger = ledger_value(&round->node->ledger);
	const json_t *head =
		json_object_get(ledger_heads(ledger, site_backbone(round->site)), release->head);
	int serving = (int)fields_number(head, "serving");

	for (size_t i = 0; serving && i < json_array_size(release->missing); i++) {
		const char *store = json_string_value(json_array_get(release->missing, i));

		if (!ledger_version_learned_from(ledger_version(head, serving), store))
			continue;
		if (report->dropped_classes)
			error_format(&report->verdict.objection,
				     "it lacks %s of version %d's classes, and %s is missing",
				     text_number(report->dropped_classes), serving, store);
		else
			error_format(&report->verdict.objection,
				     "version %d learned from %s, which is missing", serving,
				     store);
		text_copy(report->edition.training.note, report->verdict.objection.message);
		report->published = false;
	}
	json_decref(ledger);
}

static int list_stores(struct release *release, struct error *err)
{
	const struct round *round = release->round;

	json_array_clear(release->learned);
	json_array_clear(release->missing);
	for (size_t i = 0; i < round->count; i++) {
		const struct participant *store = &round->participants[i];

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
	struct round *round = release->round;
	struct site *site = round->site;
	int ret = round_convene(round, options.head, options.memory, err);

	if (!ret && !release->job)
		ret = confirm_due(round, &options, err);
	ret = ret ?: plan(round, &options, planned, why, err);
	if (!ret && options.method == METHOD_CENTRAL)
		ret = node_borrow_desk(round->node, &options.desk, err);
	ret = ret ?:
		    train_circle(report, &round->circle, site->catalog, site_backbone(site), &options,
				 err);
	node_return_desk(round->node, options.desk);
	ret = ret ?: number_version(release, err);
	if (ret)
		return ret;

	ret = list_stores(release, err);
	if (ret)
		return ret;
	if (!options.force)
		mind_missing_stores(release, report);
	release->serves = report->published;
	report->edition.stored.version = release->version;
	update_round(&report->edition);
	return update_digest(&release->digest, &report->edition, err) ?:
		distribute(release, &report->edition, err);
}

static void announce(const struct train_report *report)
{
	const struct edition *edition = &report->edition;

	if (report->published)
		log_note("published version %d of the head '%s', trained by %s on %s examples%s%s",
			 edition->stored.version, edition->stored.name, edition->training.method,
			 text_number(edition->training.examples),
			 *edition->training.note ? " for " : "", edition->training.note);
	else if (*report->verdict.objection.message)
		log_warning("version %d of the head '%s' is not published: %s",
			    edition->stored.version, edition->stored.name,
			    report->verdict.objection.message);
}

/* A store may hold a stage that no other has room for, so it is worth waiting for. */
static bool excuse(struct round *round, bool deep)
{
	const struct participant *lost = round->culprit;

	if ((deep && round->status == ERROR_DIVERGED) || !round_excuse(round))
		return false;
	if (deep)
		round_await(round, lost, PATIENT_LEASES * node_lease(round->node));
	return true;
}

int job_train(struct round *round, const char *job, const json_t *request, json_t **result,
	      struct error *err)
{
	struct train_options options = {
		.patient = !job, .crew = round->node->host->crew, .site = round->site, .job = job
	};
	struct release release = { round, job };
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
	} while (ret && excuse(round, options.recipe.split));

	*result = ret ? NULL : train_report_describe(&report);
	if (!ret && json_object_update_new(*result, json_pack("{ss*}", "chosen", why)))
		ret = error_memory(err);
	ret = ret ?: publish(&release, *result, err);
	if (!ret)
		announce(&report);
	if (!ret && options.recipe.split &&
	    checkpoints_remove(round->site->catalog, options.head, err))
		log_warning("%s", err->message);
	train_report_release(&report);
	json_decref(release.learned);
	json_decref(release.missing);
	return ret;
}

int job_roll_back(struct round *round, const char *job, const json_t *request, json_t **result,
		  struct error *err)
{
	struct release release = { round, job, .version = (int)fields_number(request, "version"),
				   .serves = true };
	int ret;

	text_copy(release.head, fields_text(request, "head"));
	ret = update_find(round->site->catalog, site_backbone(round->site), release.head,
			  &release.version, &release.digest, err);
	if (ret <= 0)
		return ret ?:
			     error_set(
				     err, -ENOENT,
				     "the tuner does not have version %d of the head '%s': see 'ndpipe model history'",
				     release.version, release.head);

	*result = json_pack("{si}", "version", release.version);
	return round_convene(round, NULL, 0, err) ?: publish(&release, *result, err);
}
