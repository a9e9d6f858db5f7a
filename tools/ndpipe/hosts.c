// SPDX-License-Identifier: MIT
#include "hosts.h"

#include "base/log.h"
#include "ops/common_types.h"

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

int peer_group_open(struct peer_group *peer_group, struct run *run, enum role roles,
		    struct error *err)
{
	const struct word_list *named = &run->options.hosts;
	int ret;

	*peer_group = (struct peer_group){ .context = run };
	if (!run->options.cluster) {
		run->host = (struct node_host){ .open_context = open_context,
						.close_context = close_context,
						.pool.threads = run_threads(run) };
		return peer_group_of_self(peer_group, &run->host, "", err);
	}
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

static int conclude(const struct peer_group *peer_group, int status, struct error *err)
{
	size_t asked = 0, missing = 0, refusals = 0;
	json_t *names = json_array();
	int ret = run_add_stats(run_of(peer_group), json_pack("{so}", "missing", names), err);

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

int peer_group_close(struct peer_group *peer_group, int status, struct error *err)
{
	if (peer_group->home && peer_group->hosts->state) {
		*err = peer_group->hosts->reason;
		status = peer_group->hosts->code;
	} else if (peer_group->cluster && peer_group->hosts && status != EXIT_USAGE) {
		status = conclude(peer_group, status, err);
	}
	peer_group_release(peer_group);
	return status;
}

int host_print_row(struct host *host, const struct row *row, struct error *err)
{
	struct run *run = run_of(host->peer_group);

	run_begin_rows(run);
	run->counts.photos++;
	run->counts.reused += !!row->model;
	return output_row(run->options.format, row, host_shown_name(host), err);
}

int command_operation(struct run *run, struct error *err)
{
	const struct operation *operation = operation_find(run->command);
	struct peer_group peer_group = { 0 };
	struct view_request request;
	struct peer_request call = { .operation = operation, .request = &request };
	int ret = run_choose_view(run, &request, err);

	if (!ret)
		ret = peer_group_open(&peer_group, run, operation->answerers, err);
	if (!ret) {
		call.result = pool_calloc(&peer_group.pool, 1, operation->result->size);
		ret = call.result ? peer_group_call(&peer_group, &call, err) : error_memory(err);
	}
	if (!ret)
		ret = output_struct(run->options.format, operation->result, call.result, err);
	return peer_group_close(&peer_group, ret, err);
}
