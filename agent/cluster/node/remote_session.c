// SPDX-License-Identifier: MIT
#include "cluster/node/remote_session.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "exchange/records.h"

#define DIALLED_AT_ONCE 64
#define RECEIVED_AT_ONCE 256
#define MEMORY_FOR_RESULTS (512 * MIB)
#define SMALL_FIELDS_SIZE (64 * KIB)

/* A link may fail by chance, so a store gets a second try. */
#define FAILURE_LIMIT 2

/* Extracting can take hours, so only time in which a member neither answers nor works counts. */
#define STALL_LEASES 60
#define ERROR_STALLED (-ETIME)

/* Under the session's lock. */
static void abort_links(struct remote_session *remote)
{
	for (size_t i = 0; i < remote->count; i++)
		if (remote->participants[i].link)
			link_abort(remote->participants[i].link);
	remote->broken = true;
}

void remote_session_blame(struct remote_session *remote, struct participant *culprit, int status,
			  const struct error *err)
{
	pthread_mutex_lock(&remote->lock);
	if (!remote->broken) {
		remote->culprit = culprit;
		remote->status = status;
		remote->cause = *err;
		abort_links(remote);
	}
	pthread_mutex_unlock(&remote->lock);
}

struct pending_call {
	struct remote_session *remote;
	const struct shard_call *call;
	struct operation operation;
	size_t first;
	pthread_mutex_t lock; /* held by the takers */
};

/* Pass each part from one store to its taker, and then the result. */
static int receive_result(void *context, size_t index, int thread, struct error *err)
{
	struct pending_call *pending = context;
	const struct shard_call *call = pending->call;
	size_t shard = pending->first + index;
	struct participant *store = pending->remote->shards[shard], *culprit = store;
	struct memory_pool pool = { 0 };
	struct reply_reader reader = {
		.link = store->link,
		.operation = &pending->operation,
		.pool = &pool,
		.most = call->most + SMALL_FIELDS_SIZE,
	};
	int ret = 0;

	for (bool is_part = true; !ret && is_part;) {
		shard_taker *take;

		ret = reply_next(&reader, err);
		is_part = ret > 0;
		take = is_part ? call->take_part : call->take;
		if (reader.absence || (is_part && !take))
			ret = error_malformed(err, "it was not asked for");
		if (ret < 0 || !take)
			break;
		pthread_mutex_lock(&pending->lock);
		ret = take(call->context, shard, is_part ? reader.record : reader.result, err);
		pthread_mutex_unlock(&pending->lock);
		if (ret != ERROR_MALFORMED && ret)
			culprit = NULL;
	}
	store->refused = reader.refused;
	reply_release(&reader);
	pool_release(&pool);
	if (ret)
		remote_session_blame(pending->remote, culprit, ret, err);
	return ret;
}

/* Every store has the request before any result is awaited, so they all work at once. */
static int call_shards(struct training_session *session, size_t first, size_t count,
		       const struct shard_call *call, struct error *err)
{
	struct pending_call pending = {
		.remote = container_of(session, struct remote_session, session),
		.call = call,
		.operation = shard_operation(call->op),
		.first = first,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	struct thread_pool pool = { .threads = 1 };

	for (size_t shard = first; shard < first + count; shard++) {
		struct participant *store = pending.remote->shards[shard];
		int ret = call_start(store->link, &pending.operation, call->request, err);

		if (ret) {
			remote_session_blame(pending.remote, ret == -ENOMEM ? NULL : store, ret,
					     err);
			return ret;
		}
	}

	/* Parts are seldom near their limit, so only whole results count against the memory. */
	if (call->in_any_order && call->op->part)
		pool.threads = RECEIVED_AT_ONCE;
	else if (call->in_any_order)
		pool.threads =
			(int)MIN(1 + MEMORY_FOR_RESULTS / (call->most + 1), RECEIVED_AT_ONCE);
	return thread_pool_run(&pool, count, receive_result, &pending, err);
}

void remote_session_interrupt(struct cluster_node *node)
{
	pthread_mutex_lock(&node->lock);
	if (node->remote_session) {
		pthread_mutex_lock(&node->remote_session->lock);
		node->remote_session->interrupted = true;
		abort_links(node->remote_session);
		pthread_mutex_unlock(&node->remote_session->lock);
	}
	pthread_mutex_unlock(&node->lock);
}

/* Under the session's lock. */
static void check_progress(struct participant *participant, const struct member *member,
			   double limit)
{
	int64_t work = fields_number(member->report, "work");
	struct error cause;

	if (strcmp(participant->name, member->name) != 0)
		return;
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

void remote_session_drop_stalled(struct cluster_node *node)
{
	double limit = STALL_LEASES * node_lease(node);
	struct remote_session *remote;
	struct member *members;
	size_t count;
	int ret;

	pthread_mutex_lock(&node->lock);
	remote = node->remote_session;
	pthread_mutex_unlock(&node->lock);
	if (!remote)
		return;
	ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &(struct error){ 0 });

	/* The session may have ended meanwhile. */
	pthread_mutex_lock(&node->lock);
	remote = node->remote_session;
	if (!ret && remote) {
		pthread_mutex_lock(&remote->lock);
		for (size_t i = 0; i < remote->count; i++)
			for (size_t k = 0; k < count; k++)
				check_progress(&remote->participants[i], &members[k], limit);
		pthread_mutex_unlock(&remote->lock);
	}
	pthread_mutex_unlock(&node->lock);
	members_free(members, count);
}

int remote_session_init(struct remote_session *remote, struct cluster_node *node,
			struct catalog_context *ctx, struct error *err)
{
	struct member *members;
	size_t count;
	int ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, err);

	*remote = (struct remote_session){
		.session.call = call_shards,
		.node = node,
		.ctx = ctx,
		.participants = calloc(count + 1, sizeof(*remote->participants)),
		.shards = calloc(count + 1, sizeof(struct participant *)),
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (!ret && (!remote->participants || !remote->shards))
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < count; i++) {
		if (members[i].role == ROLE_TUNER && !strcmp(members[i].name, node_name(node)))
			continue;
		text_copy(remote->participants[remote->count].name, members[i].name);
		remote->participants[remote->count++].role = members[i].role;
	}
	members_free(members, count);
	return ret;
}

/* Returns whether the session may go on. */
static bool set_link(struct remote_session *remote, struct participant *participant,
		     struct link *link)
{
	struct link *earlier = participant->link;
	bool interrupted;

	pthread_mutex_lock(&remote->lock);
	participant->link = link;
	interrupted = remote->interrupted;
	pthread_mutex_unlock(&remote->lock);
	if (earlier)
		participant->bytes += link_bytes(earlier);
	link_close(earlier);
	return !interrupted;
}

void remote_session_release(struct remote_session *remote)
{
	for (size_t i = 0; i < remote->count; i++) {
		set_link(remote, &remote->participants[i], NULL);
		pool_release(&remote->participants[i].pool);
	}
	free(remote->participants);
	free(remote->shards);
}

struct visiting {
	struct remote_session *remote;
	participant_visitor *visit;
	void *context;
};

static void drop(struct remote_session *remote, struct participant *participant, int status,
		 const struct error *err)
{
	participant->status = status;
	participant->problem = *err;
	participant->failures +=
		status == ERROR_MALFORMED || status == ERROR_STALLED || participant->refused ?
		FAILURE_LIMIT :
		1;
	if (participant->link)
		link_abort(participant->link);
	set_link(remote, participant, NULL);
}

static int visit_one(void *context, size_t index, int thread, struct error *err)
{
	const struct visiting *visiting = context;
	struct participant *participant = &visiting->remote->participants[index];
	int ret = visiting->visit(visiting->remote, participant, visiting->context, err);

	if (ret && ret != ERROR_NO_KV)
		drop(visiting->remote, participant, ret, err);
	return ret == ERROR_NO_KV ? ret : 0;
}

int remote_session_visit(struct remote_session *remote, participant_visitor *visit, void *context,
			 struct error *err)
{
	struct visiting visiting = { .remote = remote, .visit = visit, .context = context };
	int ret = thread_pool_run(&(struct thread_pool){ .threads = DIALLED_AT_ONCE },
				  remote->count, visit_one, &visiting, err);

	pthread_mutex_lock(&remote->lock);
	if (remote->interrupted)
		ret = error_set(err, -ECANCELED, "interrupted");
	pthread_mutex_unlock(&remote->lock);
	return ret;
}

int participant_call(struct participant *participant, const struct operation *operation,
		     const void *request, void *result, struct error *err)
{
	struct reply_reader reader = {
		.link = participant->link,
		.operation = operation,
		.pool = &participant->pool,
		.most = MIB,
	};
	int ret = call_operation(&reader, request, result, err);

	participant->refused = reader.refused;
	return ret;
}

static int connect_member(struct remote_session *remote, struct participant *participant,
			  void *request, struct error *err)
{
	struct link *link = NULL;
	int ret;

	set_link(remote, participant, NULL);
	if (participant->failures >= FAILURE_LIMIT)
		return 0;
	participant->status = 0;
	participant->refused = false;
	ret = cluster_dial(remote->node->cluster, participant->name, participant->role, &link, err);
	if (!set_link(remote, participant, link) || ret)
		return ret;
	participant->transport = link_transport(link);
	if (!request || !(participant->role & ROLE_STORE))
		return 0;
	return participant_call(participant, &open_operation, request, &participant->opened, err);
}

static int explain_empty(const struct remote_session *remote, struct error *err)
{
	for (const struct participant *store = remote->participants;
	     store < remote->participants + remote->count; store++)
		if (store->role & ROLE_STORE)
			return error_set(err, -EHOSTDOWN, "no store can take part; %s: %s",
					 store->name, store->problem.message);
	return error_set(err, -EHOSTDOWN, "no store has joined the cluster");
}

int remote_session_connect(struct remote_session *remote, const char *head, size_t memory,
			   struct error *err)
{
	struct open_request request = {
		.registry = registry_sealed(&remote->node->registry),
		.head = head,
		.memory = memory,
	};
	int ret;

	pthread_mutex_lock(&remote->lock);
	remote->broken = remote->interrupted;
	remote->culprit = NULL;
	pthread_mutex_unlock(&remote->lock);

	ret = remote_session_visit(remote, connect_member, head ? &request : NULL, err);
	json_decref(request.registry);
	remote->session.count = 0;
	for (size_t i = 0; i < remote->count; i++)
		if (remote->participants[i].link && remote->participants[i].role & ROLE_STORE)
			remote->shards[remote->session.count++] = &remote->participants[i];
	return !ret && head && !remote->session.count ? explain_empty(remote, err) : ret;
}

bool remote_session_drop_culprit(struct remote_session *remote)
{
	struct participant *culprit = remote->culprit;

	if (!culprit)
		return false;
	log_warning("%s %s: %s; starting the round again",
		    remote->status == ERROR_MALFORMED ? "refused" : "lost", culprit->name,
		    remote->cause.message);
	if (culprit->link)
		drop(remote, culprit, remote->status, &remote->cause);
	remote->culprit = NULL;
	return true;
}

void remote_session_await(struct remote_session *remote, const struct participant *store,
			  double seconds)
{
	struct cluster_node *node = remote->node;
	double deadline = clock_seconds() + seconds;
	struct link *link = NULL;
	uint64_t heard = 0;
	struct error err;

	while (store->failures < FAILURE_LIMIT && node->has_lease && !node_stopped(node) &&
	       clock_seconds() < deadline &&
	       cluster_dial(node->cluster, store->name, store->role, &link, &err))
		kv_wait(node->cluster->kv, &heard, node_lease(node) / 4);
	link_close(link);
}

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

static json_t *describe_store(const struct participant *store, uint64_t bytes)
{
	if (!store->link)
		return json_pack("{ss so}", "name", store->name, "reason",
				 records_string(store->problem.message));
	return json_pack("{ss ss sI sI sI sI}", "name", store->name, "transport",
			 transport_name(store->transport), "examples",
			 (json_int_t)store->opened.examples, "bytes", (json_int_t)bytes,
			 "update_bytes", (json_int_t)store->update_bytes, "relabelled",
			 (json_int_t)store->relabelled);
}

int remote_session_describe(struct remote_session *remote, json_t *result)
{
	json_t *stores = json_array(), *missing = json_array();
	uint64_t total = 0;
	int failed = 0;

	for (const struct participant *member = remote->participants;
	     member < remote->participants + remote->count; member++) {
		uint64_t bytes = member->bytes + (member->link ? link_bytes(member->link) : 0);

		total += bytes;
		if (member->role & ROLE_STORE)
			failed |= json_array_append_new(member->link ? stores : missing,
							describe_store(member, bytes));
	}
	return failed |
		json_object_update_new(result,
				       json_pack("{so so sI ss}", "stores", stores, "missing",
						 missing, "network_bytes", (json_int_t)total,
						 "tuner", node_name(remote->node)));
}
