// SPDX-License-Identifier: MIT
/* What a member answers to the tuner that leads: a store's share of a round, and new versions. */
#include <string.h>

#include "base/log.h"
#include "cluster/facts.h"
#include "cluster/roles.h"
#include "cluster/update.h"
#include "train/deep/pupil.h"

#define PROBE_LIMIT (16 * MIB)

/* The request brings the ledger along, so a round needs nothing of NATS. */
static int check_leader(struct call *call, struct error *err)
{
	const char *caller = link_peer(call->link)->name;
	struct ledger *ledger = &call->node->ledger;
	json_t *sealed = json_object_get(call->request->fields, "ledger"), *value;
	int ret = sealed ? ledger_adopt(ledger, call->site->catalog, sealed, err) : 0;

	log_divert(NULL, NULL); /* no user is waiting for what it has to say */
	value = ledger_value(ledger);
	if (!ret && strcmp(ledger_leader(value) ?: "", caller) != 0)
		ret = error_set(err, -EACCES, "%s does not lead the cluster: %s does", caller,
				ledger_leader(value) ?: "no tuner");
	ret = ret ?: check_backbone(call->site, value, err);
	json_decref(value);
	return ret;
}

static int send_early(struct share *share, json_t *fields, struct slice data, struct error *err)
{
	return call_send(&container_of(share, struct session, share)->call, fields, data, err);
}

/* A store that lacks the serving version takes part all the same, and gets the next one whole. */
static int serve_open(struct call *call, struct error *err)
{
	const char *head = fields_text(call->request->fields, "head");
	struct share *share = &call_session(call)->share;
	struct node_host *host = call->node->host;
	struct site *site = call->site;
	struct digest digest = { 0 };
	char hex[DIGEST_HEX_SIZE];
	json_t *courses = NULL;
	int serving = 0, ret;

	if (share->site || head_check_name(head, err))
		return error_malformed(err, "a round is open already, or names no head");
	ret = check_leader(call, err);
	if (ret)
		return ret;
	follower_follow_heads(call->node, site, &(struct error){ 0 });

	*share = (struct share){ site,
				 site_backbone(site),
				 &host->crew,
				 fields_number(call->request->fields, "memory"),
				 host->file_size_limit,
				 send_early };
	ret = share_open(share, head, err) ?: herald_describe_courses(&courses, site, err);
	ret = ret ?: update_find(site->catalog, share->backbone, head, &serving, &digest, err);
	if (ret >= 0)
		ret = call_return(call,
				  json_pack("{sI sO* ss}", "examples",
					    (json_int_t)share->examples.count, "course",
					    json_object_get(courses, head), "serving",
					    digest_to_hex(&digest, hex)),
				  err);
	json_decref(courses);
	return ret;
}

/* After a failure the share is in no state to answer more. */
int serve_share(struct call *call, struct error *err)
{
	struct share *share = &call_session(call)->share;
	int ret = share_answer(share, call->request, &call->result, err);

	if (ret) {
		share_release(share);
		*share = (struct share){ 0 };
	}
	return ret;
}

static int serve_measure(struct call *call, struct error *err)
{
	uint64_t coding = fields_number(call->request->fields, "coding");
	struct share *share = &call_session(call)->share;
	struct plan_store store;

	if (!share->site || coding >= CODING_COUNT)
		return error_malformed(err, "no round is open, or the coding is unknown");
	return planner_survey(&store, share, (int)coding, *call->node->host->seconds_per_photo, err) ?:
		call_return(call, facts_pack_store(&store), err);
}

static int serve_probe(struct call *call, struct error *err)
{
	size_t size = MIN((size_t)fields_number(call->request->fields, "size"), PROBE_LIMIT);
	void *filler = bytes_extend(&call->result.data, size);

	if (filler)
		memset(filler, 0, size);
	return 0;
}

/* It is stored, and serves only once the ledger says so. A share that has the tail is not sent it again. */
static int serve_offer(struct call *call, struct error *err)
{
	const struct share *share = &call_session(call)->share;
	struct parcel update = { call->request->fields };
	struct slice tail = pupil_tail(share->pupil);
	struct digest digest;
	int ret;

	if (!digest_from_hex(&digest, fields_text(update.fields, "digest")))
		return error_malformed(err, "a version has no digest");
	bytes_add(&update.data, call->request->data.data, call->request->data.size);
	bytes_add(&update.data, tail.data, tail.size);
	ret = update.data.failed ? error_memory(err) : check_leader(call, err);
	if (!ret)
		ret = update_install(call->site->catalog, site_backbone(call->site), &update,
				     &digest,
				     share->stage == SHARE_FINISHED ? &share->receipt : NULL, err);
	bytes_release(&update.data);
	return ret;
}

static int serve_settle(struct call *call, struct error *err)
{
	struct cluster_node *node = call->node;
	int ret = check_leader(call, err) ?: follower_follow_heads(node, call->site, err);
	uint64_t relabelled;

	ret = ret ?: herald_update_report(node, call->site, err);
	if (ret)
		return ret;
	herald_announce(node, &(struct error){ 0 });

	pthread_mutex_lock(&node->following);
	relabelled = node->relabelled;
	node->relabelled = 0;
	pthread_mutex_unlock(&node->following);
	return call_return(call, json_pack("{sI}", "relabelled", (json_int_t)relabelled), err);
}

/* clang-format off */
const struct service_entry training_services[] = {
	{ "open",	serve_open,	ROLE_TUNER,		ROLE_STORE, true },
	{ "measure",	serve_measure,	ROLE_TUNER,		ROLE_STORE },
	{ "probe",	serve_probe,	ROLE_TUNER,		ROLE_STORE },
	{ "offer",	serve_offer,	ROLE_TUNER,		ROLE_BOTH },
	{ "settle",	serve_settle,	ROLE_TUNER,		ROLE_BOTH },
	{ "facts",	serve_facts,	ROLES_IN_CHARGE,	ROLE_TUNER },
	{ "relabel",	serve_relabel,	ROLES_IN_CHARGE,	ROLE_STORE, true },
	{ "compute",	serve_compute,	ROLE_STORE,		ROLE_TUNER },
	{ 0 },
};
/* clang-format on */
