// SPDX-License-Identifier: MIT
#include "across.h"

#include "base/log.h"
#include "ops/locate_photos.h"

int peer_group_open(struct peer_group *peer_group, struct run *run, enum role roles,
		    struct error *err)
{
	const struct word_list *named = &run->options.hosts;
	int ret;

	*peer_group = (struct peer_group){ run };
	if (run->options.head && strcmp(run->options.head, BASE_HEAD) != 0 &&
	    head_check_name(run->options.head, err))
		return EXIT_USAGE;
	ret = run_open_cluster(run, err) ?:
		peer_group_select(peer_group, run->cluster, roles, named, err);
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
	if (ret || !missing || (status < 0 && status != ERROR_NOTHING_THERE))
		return ret ?: status;
	if (refusals == asked) {
		log_error(
			"every host that was asked has refused%s",
			peer_group->cluster->credentials->self.role == ROLE_STORE ?
				": these credentials are a store's, and most commands take an admin's or a tuner's" :
				"");
		return EXIT_FAILED;
	}
	if (status < 0)
		log_warning("%s", err->message);
	return EXIT_INCOMPLETE;
}

int peer_group_close(struct peer_group *peer_group, int status, struct error *err)
{
	if (status != EXIT_USAGE && peer_group->hosts)
		status = conclude(peer_group, status, err);
	peer_group_release(peer_group);
	return status;
}

int host_print_row(struct host *host, struct error *err)
{
	struct run *run = run_of(host->peer_group);

	run->counts.photos++;
	run->counts.reused += !!host->row.row.model;
	if (rows_write_hosted(stdout, run->options.format, &host->row.row, host->member->name))
		return error_memory(err);
	return ferror(stdout) ? error_errno(err, "cannot write the results") : 0;
}
