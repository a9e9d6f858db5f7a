// SPDX-License-Identifier: MIT
#include "cluster/node/remote_session.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "exchange/records.h"
#include "rpc/codec.h"

#define DIALLED_AT_ONCE 64
#define RECEIVED_AT_ONCE 256
#define MEMORY_FOR_RESULTS (512 * MIB)
#define SMALL_FIELDS_SIZE (64 * KIB)

/* A link may fail by chance, so a store gets another try. */
#define STRIKE_LIMIT 2

/* Extracting can take hours, so only time in which a member neither answers nor works counts. */
#define STALL_LEASES 60
#define ERROR_STALLED (-ETIME)

/* Under the round's lock. */
static void abort_links(struct remote_session *remote_session)
{
	for (size_t i = 0; i < remote_session->count; i++)
		if (remote_session->participants[i].link)
			link_abort(remote_session->participants[i].link);
	remote_session->broken = true;
}

void remote_session_blame(struct remote_session *remote_session, struct participant *culprit,
			  int status, const struct error *err)
{
	pthread_mutex_lock(&remote_session->lock);
	if (!remote_session->broken) {
		remote_session->culprit = culprit;
		remote_session->status = status;
		remote_session->cause = *err;
		abort_links(remote_session);
	}
	pthread_mutex_unlock(&remote_session->lock);
}

struct gathering {
	struct remote_session *remote_session;
	const struct shard_call *call;
	size_t first;
	pthread_mutex_t lock; /* held by the takers */
};

struct receiver {
	struct gathering *gathering;
	size_t shard;
	bool own_fault; /* the taker failed, and not because of what the shard sent */
};

static int deliver(struct receiver *receiver, const struct struct_type *type, shard_taker *take,
		   const struct message *message, struct error *err)
{
	struct gathering *gathering = receiver->gathering;
	struct memory_pool pool = { 0 };
	void *value = pool_calloc(&pool, 1, type ? type->size : 0);
	int ret = value ? codec_decode(bytes_slice(&message->data), type, value, &pool, err) :
			  error_memory(err);

	if (!ret && take) {
		pthread_mutex_lock(&gathering->lock);
		ret = take(gathering->call->context, receiver->shard, value, err);
		pthread_mutex_unlock(&gathering->lock);
	}
	receiver->own_fault = ret && ret != ERROR_MALFORMED;
	pool_release(&pool);
	return ret;
}

static int deliver_part(void *context, struct message *message, struct error *err)
{
	struct receiver *receiver = context;
	const struct shard_call *call = receiver->gathering->call;

	if (!message->data.size) /* the shard is checking that the tuner is there */
		return 0;
	if (!call->op->part)
		return error_malformed(err, "it was not asked for");
	return deliver(receiver, call->op->part, call->take_part, message, err);
}

static int receive_result(void *context, size_t index, int thread, struct error *err)
{
	struct gathering *gathering = context;
	const struct shard_call *call = gathering->call;
	struct receiver receiver = { .gathering = gathering, .shard = gathering->first + index };
	struct participant *store = gathering->remote_session->seats[receiver.shard];
	struct message result = { 0 };
	int ret = call_hear(store->link, call->most + SMALL_FIELDS_SIZE, deliver_part, &receiver,
			    &result, &store->refused, err);

	if (!ret)
		ret = deliver(&receiver, call->op->result, call->take, &result, err);
	message_release(&result);
	if (ret)
		remote_session_blame(gathering->remote_session, receiver.own_fault ? NULL : store,
				     ret, err);
	return ret;
}

/* Every store has the request before any result is awaited, so they all work at once. */
static int call_shards(struct training_session *session, size_t first, size_t count,
		       const struct shard_call *call, struct error *err)
{
	struct gathering gathering = {
		.remote_session = container_of(session, struct remote_session, session),
		.call = call,
		.first = first,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	struct thread_pool pool = { .threads = 1 };
	struct bytes request = { 0 };
	int ret;

	codec_encode(&request, call->op->request, call->request);
	ret = request.failed ? error_memory(err) : 0;
	for (size_t shard = first; !ret && shard < first + count; shard++) {
		struct participant *store = gathering.remote_session->seats[shard];

		ret = link_send(store->link, json_pack("{ss}", "kind", call->op->name),
				bytes_slice(&request), err);
		if (ret)
			remote_session_blame(gathering.remote_session, store, ret, err);
	}
	bytes_release(&request);
	if (ret)
		return ret;

	/* Parts are seldom near their limit, so only whole results are held to the memory's. */
	if (call->in_any_order && call->op->part)
		pool.threads = RECEIVED_AT_ONCE;
	else if (call->in_any_order)
		pool.threads =
			(int)MIN(1 + MEMORY_FOR_RESULTS / (call->most + 1), RECEIVED_AT_ONCE);
	return thread_pool_run(&pool, count, receive_result, &gathering, err);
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
static void check_members(struct remote_session *remote_session, const struct member *members,
			  size_t count)
{
	double limit = STALL_LEASES * node_lease(remote_session->node);

	pthread_mutex_lock(&remote_session->lock);
	for (size_t i = 0; i < remote_session->count; i++)
		for (size_t k = 0; k < count; k++)
			if (!strcmp(remote_session->participants[i].name, members[k].name))
				check_progress(&remote_session->participants[i], members[k].report,
					       limit);
	pthread_mutex_unlock(&remote_session->lock);
}

void remote_session_drop_stalled(struct cluster_node *node)
{
	struct member *members;
	bool running;
	size_t count;
	int ret;

	pthread_mutex_lock(&node->lock);
	running = node->remote_session;
	pthread_mutex_unlock(&node->lock);
	if (!running)
		return;
	ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, &(struct error){ 0 });
	pthread_mutex_lock(&node->lock);
	if (!ret && node->remote_session)
		check_members(node->remote_session, members, count);
	pthread_mutex_unlock(&node->lock);
	members_free(members, count);
}

int remote_session_init(struct remote_session *remote_session, struct cluster_node *node,
			struct catalog_context *ctx, struct error *err)
{
	struct member *members;
	size_t count;
	int ret = cluster_list(node->cluster, ROLE_BOTH, &members, &count, err);

	*remote_session =
		(struct remote_session){ { .call = call_shards },
					 node,
					 ctx,
					 calloc(count + 1, sizeof(*remote_session->participants)),
					 .seats = calloc(count + 1, sizeof(struct participant *)),
					 PTHREAD_MUTEX_INITIALIZER };
	if (!ret && (!remote_session->participants || !remote_session->seats))
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < count; i++) {
		if (members[i].role == ROLE_TUNER && !strcmp(members[i].name, node_name(node)))
			continue;
		text_copy(remote_session->participants[remote_session->count].name,
			  members[i].name);
		remote_session->participants[remote_session->count++].role = members[i].role;
	}
	members_free(members, count);
	return ret;
}

/* Returns whether the round may go on. */
static bool set_link(struct remote_session *remote_session, struct participant *participant,
		     struct link *link)
{
	struct link *earlier = participant->link;
	bool interrupted;

	pthread_mutex_lock(&remote_session->lock);
	participant->link = link;
	interrupted = remote_session->interrupted;
	pthread_mutex_unlock(&remote_session->lock);
	if (earlier)
		participant->bytes += link_bytes(earlier);
	link_close(earlier);
	return !interrupted;
}

void remote_session_release(struct remote_session *remote_session)
{
	for (size_t i = 0; i < remote_session->count; i++) {
		set_link(remote_session, &remote_session->participants[i], NULL);
		pool_release(&remote_session->participants[i].pool);
	}
	free(remote_session->participants);
	free(remote_session->seats);
}

struct visiting {
	struct remote_session *remote_session;
	participant_visitor *visit;
	void *context;
	bool linked; /* only those with a link */
};

static void drop(struct remote_session *remote_session, struct participant *participant, int status,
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
	set_link(remote_session, participant, NULL);
}

static int visit_one(void *context, size_t index, int thread, struct error *err)
{
	const struct visiting *visiting = context;
	struct participant *participant = &visiting->remote_session->participants[index];
	int ret = 0;

	if (participant->link || !visiting->linked)
		ret = visiting->visit(visiting->remote_session, participant, visiting->context,
				      err);
	if (ret && ret != ERROR_NO_KV)
		drop(visiting->remote_session, participant, ret, err);
	return ret == ERROR_NO_KV ? ret : 0;
}

static int visit_all(struct visiting *visiting, struct error *err)
{
	struct remote_session *remote_session = visiting->remote_session;
	int ret = thread_pool_run(&(struct thread_pool){ DIALLED_AT_ONCE }, remote_session->count,
				  visit_one, visiting, err);

	pthread_mutex_lock(&remote_session->lock);
	if (remote_session->interrupted)
		ret = error_set(err, -ECANCELED, "interrupted");
	pthread_mutex_unlock(&remote_session->lock);
	return ret;
}

int remote_session_visit(struct remote_session *remote_session, participant_visitor *visit,
			 void *context, struct error *err)
{
	return visit_all(&(struct visiting){ remote_session, visit, context, true }, err);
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
	int ret = call_start(participant->link, operation, request, err);

	if (!ret)
		ret = reply_finish(&reader, err);
	participant->refused = reader.refused;
	if (!ret && result)
		memcpy(result, reader.result, operation->result->size);
	return ret;
}

static int invite(struct remote_session *remote_session, struct participant *participant,
		  void *request, struct error *err)
{
	struct link *link = NULL;
	int ret;

	set_link(remote_session, participant, NULL);
	if (participant->strikes >= STRIKE_LIMIT)
		return 0;
	participant->status = 0;
	participant->refused = false;
	ret = cluster_dial(remote_session->node->cluster, participant->name, participant->role,
			   &link, err);
	if (!set_link(remote_session, participant, link) || ret)
		return ret;
	participant->transport = link_transport(link);
	if (!request || !(participant->role & ROLE_STORE))
		return 0;
	return participant_call(participant, &open_operation, request, &participant->opened, err);
}

static int explain_empty(const struct remote_session *remote_session, struct error *err)
{
	for (const struct participant *store = remote_session->participants;
	     store < remote_session->participants + remote_session->count; store++)
		if (store->role & ROLE_STORE)
			return error_set(err, -EHOSTDOWN, "no store can take part; %s: %s",
					 store->name, store->problem.message);
	return error_set(err, -EHOSTDOWN, "no store has joined the cluster");
}

int remote_session_convene(struct remote_session *remote_session, const char *head, size_t memory,
			   struct error *err)
{
	struct open_request request = {
		.registry = registry_sealed(&remote_session->node->registry),
		.head = head,
		.memory = memory,
	};
	int ret;

	pthread_mutex_lock(&remote_session->lock);
	remote_session->broken = remote_session->interrupted;
	remote_session->culprit = NULL;
	pthread_mutex_unlock(&remote_session->lock);

	ret = visit_all(&(struct visiting){ remote_session, invite, head ? &request : NULL }, err);
	json_decref(request.registry);
	remote_session->session.count = 0;
	for (size_t i = 0; i < remote_session->count; i++)
		if (remote_session->participants[i].link &&
		    remote_session->participants[i].role & ROLE_STORE)
			remote_session->seats[remote_session->session.count++] =
				&remote_session->participants[i];
	return !ret && head && !remote_session->session.count ? explain_empty(remote_session, err) :
								ret;
}

bool remote_session_excuse(struct remote_session *remote_session)
{
	struct participant *culprit = remote_session->culprit;

	if (!culprit)
		return false;
	log_warning("%s %s: %s; starting the round again",
		    remote_session->status == ERROR_MALFORMED ? "refused" : "lost", culprit->name,
		    remote_session->cause.message);
	if (culprit->link)
		drop(remote_session, culprit, remote_session->status, &remote_session->cause);
	remote_session->culprit = NULL;
	return true;
}

void remote_session_await(struct remote_session *remote_session, const struct participant *store,
			  double seconds)
{
	struct cluster_node *node = remote_session->node;
	double deadline = clock_seconds() + seconds;
	struct link *link = NULL;
	uint64_t heard = 0;
	struct error err;

	while (store->strikes < STRIKE_LIMIT && node->has_lease && !node_stopped(node) &&
	       clock_seconds() < deadline &&
	       cluster_dial(node->cluster, store->name, store->role, &link, &err))
		kv_wait(node->cluster->kv, &heard, node_lease(node) / 4);
	link_close(link);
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

int remote_session_describe(struct remote_session *remote_session, json_t *result)
{
	json_t *stores = json_array(), *missing = json_array();
	uint64_t total = 0;
	int failed = 0;

	for (const struct participant *member = remote_session->participants;
	     member < remote_session->participants + remote_session->count; member++) {
		uint64_t bytes = member->bytes + (member->link ? link_bytes(member->link) : 0);

		total += bytes;
		if (member->role & ROLE_STORE)
			failed |= json_array_append_new(member->link ? stores : missing,
							describe_store(member, bytes));
	}
	return json_object_update_new(result, json_pack("{so so sI ss}", "stores", stores, "missing", missing, "network_bytes", (json_int_t)total, "tuner", node_name(remote_session->node))) ?:
		failed;
}
