// SPDX-License-Identifier: MIT
#include "cluster/round.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "exchange/records.h"

#define DIALLED_AT_ONCE 64

/* A link may fail by chance, so a store gets another try. */
#define STRIKE_LIMIT 2

/* Extracting can take hours, so only time in which a member neither answers nor works counts. */
#define STALL_LEASES 60
#define ERROR_STALLED (-ETIME)

static struct round *round_of(struct circle *circle)
{
	return container_of(circle, struct round, circle);
}

static int tell(struct circle *circle, size_t share, const json_t *fields, struct slice data,
		struct error *err)
{
	return link_send(round_of(circle)->seats[share]->link, json_incref((json_t *)fields), data,
			 err);
}

static int hear(struct circle *circle, size_t share, size_t most, circle_listener *listen,
		void *context, struct parcel *answer, struct error *err)
{
	struct participant *participant = round_of(circle)->seats[share];

	return call_hear(participant->link, most, listen, context, answer, &participant->refused,
			 err);
}

/* Under the round's lock. */
static void abort_links(struct round *round)
{
	for (size_t i = 0; i < round->count; i++)
		if (round->participants[i].link)
			link_abort(round->participants[i].link);
	round->broken = true;
}

/* The failures that follow the first are its doing. */
static void blame(struct circle *circle, size_t share, int status, const struct error *err)
{
	struct round *round = round_of(circle);

	pthread_mutex_lock(&round->lock);
	if (!round->broken) {
		round->culprit = share < circle->count ? round->seats[share] : NULL;
		round->status = status;
		round->cause = *err;
		abort_links(round);
	}
	pthread_mutex_unlock(&round->lock);
}

void round_interrupt(struct cluster_node *node)
{
	pthread_mutex_lock(&node->lock);
	if (node->round) {
		pthread_mutex_lock(&node->round->lock);
		node->round->interrupted = true;
		abort_links(node->round);
		pthread_mutex_unlock(&node->round->lock);
	}
	pthread_mutex_unlock(&node->lock);
}

/* Under the round's lock. */
static void check_progress(struct participant *participant, const json_t *report, double limit)
{
	int64_t work = fields_number(report, "work");
	struct error cause;

	if (work != participant->work || !participant->worked_at) {
		participant->work = work;
		participant->worked_at = clock_seconds();
	}
	if (!participant->link || link_waited(participant->link) < limit ||
	    clock_seconds() - participant->worked_at < limit)
		return;
	error_format(&cause, "it has neither answered nor worked for %g s", limit);
	link_give_up(participant->link, ERROR_STALLED, &cause);
}

/* Under the node's lock. */
static void check_members(struct round *round, const struct member *members, size_t count)
{
	double limit = STALL_LEASES * node_lease(round->node);

	pthread_mutex_lock(&round->lock);
	for (size_t i = 0; i < round->count; i++)
		for (size_t k = 0; k < count; k++)
			if (!strcmp(round->participants[i].name, members[k].name))
				check_progress(&round->participants[i], members[k].report, limit);
	pthread_mutex_unlock(&round->lock);
}

void round_drop_stalled(struct cluster_node *node)
{
	struct member *members;
	bool running;
	size_t count;
	int ret;

	pthread_mutex_lock(&node->lock);
	running = node->round;
	pthread_mutex_unlock(&node->lock);
	if (!running)
		return;
	ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &(struct error){ 0 });
	pthread_mutex_lock(&node->lock);
	if (!ret && node->round)
		check_members(node->round, members, count);
	pthread_mutex_unlock(&node->lock);
	members_free(members, count);
}

int round_init(struct round *round, struct cluster_node *node, struct site *site, struct error *err)
{
	struct member *members;
	size_t count;
	int ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, err);

	*round = (struct round){ { 0, tell, hear, blame },
				 node,
				 site,
				 calloc(count + 1, sizeof(*round->participants)),
				 .seats = calloc(count + 1, sizeof(struct participant *)),
				 PTHREAD_MUTEX_INITIALIZER };
	if (!ret && (!round->participants || !round->seats))
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < count; i++) {
		if (members[i].role == ROLE_TUNER && !strcmp(members[i].name, node_name(node)))
			continue;
		text_copy(round->participants[round->count].name, members[i].name);
		round->participants[round->count++].role = members[i].role;
	}
	members_free(members, count);
	return ret;
}

/* Returns whether the round may go on. */
static bool set_link(struct round *round, struct participant *participant, struct link *link)
{
	struct link *earlier = participant->link;
	bool interrupted;

	pthread_mutex_lock(&round->lock);
	participant->link = link;
	interrupted = round->interrupted;
	pthread_mutex_unlock(&round->lock);
	if (earlier)
		participant->bytes += link_bytes(earlier);
	link_close(earlier);
	return !interrupted;
}

void round_release(struct round *round)
{
	for (size_t i = 0; i < round->count; i++) {
		set_link(round, &round->participants[i], NULL);
		json_decref(round->participants[i].opening);
	}
	free(round->participants);
	free(round->seats);
}

struct visiting {
	struct round *round;
	participant_visitor *visit;
	void *context;
	bool linked; /* only those with a link */
};

static void drop(struct round *round, struct participant *participant, int status,
		 const struct error *err)
{
	participant->status = status;
	participant->problem = *err;
	participant->strikes +=
		status == ERROR_MALFORMED || status == ERROR_STALLED || participant->refused ?
		STRIKE_LIMIT :
		1;
	if (participant->link)
		link_abort(participant->link);
	set_link(round, participant, NULL);
}

static int visit_one(void *context, size_t index, int thread, struct error *err)
{
	const struct visiting *visiting = context;
	struct participant *participant = &visiting->round->participants[index];
	int ret = 0;

	if (participant->link || !visiting->linked)
		ret = visiting->visit(visiting->round, participant, visiting->context, err);
	if (ret && ret != ERROR_NO_BOARD)
		drop(visiting->round, participant, ret, err);
	return ret == ERROR_NO_BOARD ? ret : 0;
}

static int visit_all(struct visiting *visiting, struct error *err)
{
	struct round *round = visiting->round;
	int ret =
		crew_run(&(struct crew){ DIALLED_AT_ONCE }, round->count, visit_one, visiting, err);

	pthread_mutex_lock(&round->lock);
	if (round->interrupted)
		ret = error_set(err, -ECANCELED, "interrupted");
	pthread_mutex_unlock(&round->lock);
	return ret;
}

int round_visit(struct round *round, participant_visitor *visit, void *context, struct error *err)
{
	return visit_all(&(struct visiting){ round, visit, context, true }, err);
}

static int invite(struct round *round, struct participant *participant, void *request,
		  struct error *err)
{
	struct parcel answer = { 0 };
	struct link *link = NULL;
	int ret;

	set_link(round, participant, NULL);
	if (participant->strikes >= STRIKE_LIMIT)
		return 0;
	participant->status = 0;
	participant->refused = false;
	ret = cluster_dial(round->node->cluster, participant->name, participant->role, &link, err);
	if (!set_link(round, participant, link) || ret)
		return ret;
	participant->transport = link_transport(link);
	if (!request || !(participant->role & ROLE_STORE))
		return 0;

	ret = link_send(link, json_incref(request), (struct slice){ 0 }, err) ?:
		call_hear(link, MIB, NULL, NULL, &answer, &participant->refused, err);
	json_decref(participant->opening);
	participant->opening = json_incref(answer.fields);
	parcel_release(&answer);
	return ret;
}

static int explain_empty(const struct round *round, struct error *err)
{
	for (const struct participant *store = round->participants;
	     store < round->participants + round->count; store++)
		if (store->role & ROLE_STORE)
			return error_set(err, -EHOSTDOWN, "no store can take part; %s: %s",
					 store->name, store->problem.message);
	return error_set(err, -EHOSTDOWN, "no store has joined the cluster");
}

int round_convene(struct round *round, const char *head, size_t memory, struct error *err)
{
	json_t *request = NULL;
	int ret;

	if (head)
		request = json_pack("{ss ss sI so}", "kind", "open", "head", head, "memory",
				    (json_int_t)memory, "ledger",
				    ledger_sealed(&round->node->ledger));
	if (head && !request)
		return error_memory(err);
	pthread_mutex_lock(&round->lock);
	round->broken = round->interrupted;
	round->culprit = NULL;
	pthread_mutex_unlock(&round->lock);

	ret = visit_all(&(struct visiting){ round, invite, request }, err);
	json_decref(request);
	round->circle.count = 0;
	for (size_t i = 0; i < round->count; i++)
		if (round->participants[i].link && round->participants[i].role & ROLE_STORE)
			round->seats[round->circle.count++] = &round->participants[i];
	return !ret && head && !round->circle.count ? explain_empty(round, err) : ret;
}

bool round_excuse(struct round *round)
{
	struct participant *culprit = round->culprit;

	if (!culprit)
		return false;
	log_warning("%s %s: %s; starting the round again",
		    round->status == ERROR_MALFORMED ? "refused" : "lost", culprit->name,
		    round->cause.message);
	if (culprit->link)
		drop(round, culprit, round->status, &round->cause);
	round->culprit = NULL;
	return true;
}

void round_await(struct round *round, const struct participant *store, double seconds)
{
	struct cluster_node *node = round->node;
	double deadline = clock_seconds() + seconds;
	struct link *link = NULL;
	uint64_t heard = 0;
	struct error err;

	while (store->strikes < STRIKE_LIMIT && node->has_lease && !node_stopped(node) &&
	       clock_seconds() < deadline &&
	       cluster_dial(node->cluster, store->name, store->role, &link, &err))
		board_wait(node->cluster->board, &heard, node_lease(node) / 4);
	link_close(link);
}

static json_t *describe_store(const struct participant *store, uint64_t bytes)
{
	if (!store->link)
		return json_pack("{ss so}", "name", store->name, "reason",
				 records_string(store->problem.message));
	return json_pack("{ss ss sI sI sI sI}", "name", store->name, "transport",
			 transport_name(store->transport), "examples",
			 (json_int_t)fields_number(store->opening, "examples"), "bytes",
			 (json_int_t)bytes, "update_bytes", (json_int_t)store->update_bytes,
			 "relabelled", (json_int_t)store->relabelled);
}

int round_describe(struct round *round, json_t *result)
{
	json_t *stores = json_array(), *missing = json_array();
	uint64_t total = 0;
	int failed = 0;

	for (const struct participant *member = round->participants;
	     member < round->participants + round->count; member++) {
		uint64_t bytes = member->bytes + (member->link ? link_bytes(member->link) : 0);

		total += bytes;
		if (member->role & ROLE_STORE)
			failed |= json_array_append_new(member->link ? stores : missing,
							describe_store(member, bytes));
	}
	return json_object_update_new(result, json_pack("{so so sI ss}", "stores", stores, "missing", missing, "network_bytes", (json_int_t)total, "tuner", node_name(round->node))) ?:
		failed;
}
