// SPDX-License-Identifier: MIT
/* Running an operation on a peer group's hosts, and gathering what they answer. */
#include "cluster/peer_group.h"
#include "cluster/forgotten_mirror.h"
#include "cluster/deferred_requests.h"
#include "ops/common_types.h"

/* The largest answer in one piece is an evaluation's marks. */
#define ANSWER_LIMIT (16 * MIB)

/* Such a host is as good as away, and so gets a deferred request. */
static bool will_pass(int code)
{
	return code == -ECANCELED || code == ERROR_REQUEST_WAITS || code == ERROR_NO_KV ||
		code == -ENOSPC || code == -EDQUOT || code == -EROFS;
}

int host_save_mirror(struct host *host, void *context, struct error *err)
{
	return mirror_save(host->peer_group->cluster, host->member->name, err);
}

int host_defer(struct host *host, const struct operation *operation, const void *request,
	       struct error *err)
{
	int ret = deferred_add(host->peer_group->cluster, host->member->name, operation, request,
			       err);

	host->ordered = !ret;
	return ret ? error_wrap(err, ret, "cannot leave this for %s", host->member->name) : 0;
}

/* An operation that runs in this process. Its records go straight to the visitor. */
struct local_call {
	struct operation_call call;
	struct host *host;
	const struct peer_request *request;
};

static int emit_here(struct operation_call *call, const void *record, struct error *err)
{
	const struct local_call *local = container_of(call, struct local_call, call);
	const struct peer_request *request = local->request;

	return request->visit ? request->visit(request->context, local->host, record, err) : 0;
}

static int run_here(struct host *host, const struct peer_request *call, const void *request,
		    struct error *err)
{
	const struct struct_type *type = call->operation->result;
	struct node_host *home = host->peer_group->home;
	struct local_call local = {
		.call = { .host = home, .pool = &host->pool, .emit = emit_here },
		.host = host,
		.request = call,
	};
	void *result = type ? pool_calloc(&host->pool, 1, type->size) : NULL;
	int ret;

	if (type && !result)
		return error_memory(err);
	ret = home->open_context(home, &local.call.ctx, err);
	if (ret)
		return ret;
	local.call.ctx->counts = (struct label_counts){ 0 };
	ret = operation_run(call->operation, &local.call, request, result, err);
	struct_add_counts(&label_counts_type, &host->counts, &local.call.ctx->counts);
	home->close_context(local.call.ctx);
	host->result = result;
	return ret;
}

/*
 * Leaves the host's next record in its reader, or else its result. On failure the host is missing.
 */
static int advance(struct host *host, struct error *err)
{
	struct reply_reader *reader = &host->reader;
	int ret = reply_next(reader, err);

	if (ret > 0)
		return 0;
	if (ret) {
		if (reader->refused && !will_pass(ret))
			host->state = HOST_REFUSED;
		host_fail(host, ret, err);
		return ret;
	}
	link_close(reader->link);
	reader->link = NULL;
	host->result = reader->result;
	host->absent = reader->absence;
	if (host->absent)
		error_format(&host->reason, "%s", reader->absence);
	struct_add_counts(&label_counts_type, &host->counts, &reader->counts);
	return 0;
}

/* It hears the start of the answer too, so that on threads the waits for silent hosts overlap. */
static int start_remote(struct host *host, const struct operation *operation, const void *request,
			struct error *err)
{
	const struct member *member = host->member;
	struct link *link;
	int ret = cluster_dial(host->peer_group->cluster, member->name, member->role, &link, err);

	if (ret)
		return ret;
	host->transport = transport_name(link_transport(link));
	host->reader = (struct reply_reader){
		.link = link, .operation = operation, .pool = &host->pool, .most = ANSWER_LIMIT
	};
	ret = call_start(link, operation, request, err);
	if (ret)
		return ret;
	return advance(host, err);
}

int host_call(struct host *host, const struct peer_request *call, struct error *err)
{
	const struct struct_type *type = call->operation->result;
	int ret;

	host->result = NULL;
	if (host->peer_group->home)
		ret = run_here(host, call, call->request, err);
	else
		ret = start_remote(host, call->operation, call->request, err);
	while (!ret && host->reader.record) {
		if (call->visit)
			ret = call->visit(call->context, host, host->reader.record, err);
		if (!ret)
			ret = advance(host, err);
	}
	if (ret)
		host_fail(host, ret, err);
	if (call->result && host->result)
		memcpy(call->result, host->result, type->size);
	else if (call->result)
		memset(call->result, 0, type->size);
	return ret;
}

static int start_task(struct host *host, void *context, struct error *err)
{
	const struct peer_request *call = context;
	const void *request = host->request ?: call->request;

	if (host->peer_group->home)
		return run_here(host, call, request, err);
	return start_remote(host, call->operation, request, err);
}

/* The host whose record is next, or NULL if none has any left. */
static struct host *find_first(struct peer_group *peer_group, const struct peer_request *call)
{
	struct ranked_record least = { 0 };
	struct host *first = NULL;

	peer_group_for_each(host, peer_group) {
		struct ranked_record next = { .record = host->reader.record,
					      .place = host->reader.record_count - 1 };

		if (!next.record)
			continue;
		if (!call->operation->order)
			return host;
		if (!first || call->operation->order(call->request, next, least) < 0) {
			first = host;
			least = next;
		}
	}
	return first;
}

static int visit_records(struct peer_group *peer_group, const struct peer_request *call,
			 struct error *err)
{
	for (struct host *host; (host = find_first(peer_group, call));) {
		int ret = call->visit ? call->visit(call->context, host, host->reader.record, err) :
					0;

		if (ret == ERROR_MALFORMED)
			host_fail(host, ret, err);
		else if (ret)
			return ret;
		else
			advance(host, err);
	}
	return 0;
}

static int merge_results(struct peer_group *peer_group, const struct peer_request *call,
			 struct error *err)
{
	const void **results = pool_calloc(&peer_group->pool, peer_group->count, sizeof(void *));
	struct merge_input input = { .request = call->request,
				     .results = results,
				     .pool = &peer_group->pool };

	if (!results)
		return error_memory(err);
	peer_group_for_each(host, peer_group)
		if (host->result)
			results[input.count++] = host->result;
	return operation_merge(call->operation, call->result, &input, err);
}

int peer_group_call(struct peer_group *peer_group, const struct peer_request *call,
		    struct error *err)
{
	int ret;

	peer_group_for_each(host, peer_group)
		host->result = NULL;
	peer_group_run(peer_group, start_task, (void *)call);
	if (peer_group->home && peer_group->hosts->state) {
		*err = peer_group->hosts->reason;
		return peer_group->hosts->code;
	}
	ret = visit_records(peer_group, call, err);
	if (!ret && call->result)
		ret = merge_results(peer_group, call, err);
	if (ret)
		return ret;
	return peer_group_check_present(peer_group, err);
}
