// SPDX-License-Identifier: MIT
#include "hosts.h"

#include "base/log.h"
#include "base/text.h"
#include "cluster/leader_call.h"

static int open_context(struct node_host *host, struct catalog_context **ctx, struct error *err)
{
	struct run *run = container_of(host, struct run, host);
	int ret = run_open_catalog(run, CATALOG_PEEK, err);

	*ctx = run_context(run);
	return ret;
}

/* The run keeps its catalog until it ends. */
static void close_context(struct catalog_context *ctx)
{
}

static struct node_host *own_host(struct run *run)
{
	run->host = (struct node_host){ .open_context = open_context,
					.close_context = close_context,
					.pool.threads = run_threads(run) };
	return &run->host;
}

int run_open_peer_group(struct run *run, enum role roles, struct error *err)
{
	const struct word_list *named = &run->options.hosts;
	struct peer_group *peer_group = &run->peer_group;
	int ret;

	if (peer_group->hosts)
		return 0;
	if (!run->options.cluster)
		return peer_group_of_self(peer_group, own_host(run), "", err);
	if (run->options.head && strcmp(run->options.head, BASE_HEAD) != 0 &&
	    head_check_name(run->options.head, err))
		return EXIT_USAGE;
	ret = run_open_cluster(run, err);
	if (!ret)
		ret = peer_group_select(peer_group, run->cluster, roles, named, err);
	if (ret)
		return ret;
	if (!peer_group->member_count)
		log_note("no store has joined the cluster yet: start 'ndpiped --cluster DIR'");
	for (size_t i = 0; i < named->count; i++)
		if (!peer_group_has_member(peer_group, named->words[i]))
			return usage_error(err, "the cluster has no %s named '%s'",
					   roles == ROLE_STORE ? "store" : "member",
					   named->words[i]);
	return 0;
}

int run_call(struct run *run, const struct operation *operation, const void *request, void *result,
	     struct error *err)
{
	struct peer_request call = { .operation = operation, .request = request, .result = result };
	int ret = run_open_peer_group(run, operation->answerers, err);

	if (ret)
		return ret;
	return peer_group_call(&run->peer_group, &call, err);
}

int run_call_leader(struct run *run, const struct operation *operation, const void *request,
		    void *result, struct error *err)
{
	struct single_call call = {
		.operation = operation,
		.request = request,
		.result = result,
		.pool = &run->pool,
		.host = own_host(run),
	};

	return leader_call(run->cluster, run_context(run), &call, err);
}

int run_report_missing(struct run *run, int status, struct error *err)
{
	const struct peer_group *peer_group = &run->peer_group;
	size_t asked = 0, missing = 0, refusals = 0;
	json_t *names;
	int ret;

	if (!peer_group->cluster || status == EXIT_USAGE)
		return status;
	names = json_array();
	ret = run_add_stats(run, json_pack("{so}", "missing", names), err);
	fflush(stdout);
	peer_group_for_each(host, peer_group) {
		asked += !host->spared;
		if (host->spared || !host->state)
			continue;
		missing++;
		refusals += host->state == HOST_REFUSED && !host->ordered;
		log_warning("%s is missing: %s%s", host->member->name, host->reason.message,
			    host->ordered ? "; this is left as an order for it" : "");
		if (!ret && json_array_append_new(names, json_string(host->member->name)))
			ret = error_memory(err);
	}
	if (ret)
		return ret;
	if (!missing || (status < 0 && status != ERROR_NOTHING_THERE))
		return status;
	if (refusals == asked) {
		log_error("every host that was asked has refused%s",
			  peer_group->cluster->credentials->self.role == ROLE_STORE ?
				  ": these credentials are a store's, and most commands take an "
				  "admin's or a tuner's" :
				  "");
		return EXIT_FAILED;
	}
	if (status < 0)
		log_warning("%s", err->message);
	return EXIT_INCOMPLETE;
}

int run_report_session(struct run *run, const json_t *result, struct error *err)
{
	json_t *stores = json_object_get(result, "stores"), *names = json_array(), *store;
	uint64_t relabelled = 0;
	size_t i;

	fflush(stdout);
	json_array_foreach(stores, i, store)
		relabelled += fields_number(store, "relabelled");
	run->counts.photos += relabelled;
	run->counts.reused += relabelled;
	if (relabelled)
		log_note("relabelled %s photo%s on %zu store%s", text_number(relabelled),
			 text_plural(relabelled), json_array_size(stores),
			 text_plural(json_array_size(stores)));

	json_array_foreach(json_object_get(result, "missing"), i, store) {
		log_warning("%s is missing: %s", fields_text(store, "name"),
			    fields_text(store, "reason"));
		json_array_append(names, json_object_get(store, "name"));
	}
	if (run_add_stats(run,
			  json_pack("{sO* so sO* sI}", "stores", stores, "missing", names, "tuner",
				    json_object_get(result, "tuner"), "network_bytes",
				    (json_int_t)fields_number(result, "network_bytes")),
			  err))
		return -ENOMEM;
	return i ? EXIT_INCOMPLETE : EXIT_DONE;
}

int host_print_row(struct host *host, const struct row *row, struct error *err)
{
	struct run *run = run_of(host);

	run_begin_rows(run);
	run->counts.photos++;
	run->counts.reused += !!row->model;
	return output_row(run->options.format, row, host_shown_name(host), err);
}

int command_operation(struct run *run, struct error *err)
{
	const struct operation *operation = operation_find(run->command);
	void *result = pool_calloc(&run->pool, 1, operation->result->size);
	struct view_request request;
	int ret;

	if (!result)
		return error_memory(err);
	ret = run_choose_view(run, &request, err);
	if (!ret)
		ret = run_call(run, operation, &request, result, err);
	if (ret)
		return ret;
	return output_struct(run->options.format, operation->result, result, err);
}
