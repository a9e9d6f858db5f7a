// SPDX-License-Identifier: MIT
#include "across.h"

#include "base/log.h"
#include "tasks/gather.h"

int fleet_open(struct fleet *fleet, struct run *run, enum role roles, struct error *err)
{
	const struct word_list *named = &run->options.hosts;
	int ret;

	*fleet = (struct fleet){ run };
	if (run->options.head && strcmp(run->options.head, BASE_HEAD) != 0 &&
	    head_check_name(run->options.head, err))
		return EXIT_USAGE;
	ret = run_open_cluster(run, err) ?: fleet_muster(fleet, run->cluster, roles, named, err);
	if (ret)
		return ret;
	if (!fleet->member_count)
		log_note("no store has joined the cluster yet: start 'ndpiped --cluster DIR'");
	for (size_t i = 0; i < named->count; i++)
		if (!fleet_has_member(fleet, named->words[i]))
			return usage_error(err, "the cluster has no %s named '%s'",
					   roles == ROLE_STORE ? "store" : "member",
					   named->words[i]);
	return 0;
}

static int conclude(const struct fleet *fleet, int status, struct error *err)
{
	size_t asked = 0, missing = 0, refusals = 0;
	json_t *names = json_array();
	int ret = run_add_stats(run_of(fleet), json_pack("{so}", "missing", names), err);

	fflush(stdout);
	fleet_for_each(host, fleet) {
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
			fleet->cluster->credentials->self.role == ROLE_STORE ?
				": these credentials are a store's, and most commands take an admin's or a tuner's" :
				"");
		return EXIT_FAILED;
	}
	if (status < 0)
		log_warning("%s", err->message);
	return EXIT_INCOMPLETE;
}

int fleet_close(struct fleet *fleet, int status, struct error *err)
{
	if (status != EXIT_USAGE && fleet->hosts)
		status = conclude(fleet, status, err);
	fleet_release(fleet);
	return status;
}

int host_print_row(struct host *host, struct error *err)
{
	struct run *run = run_of(host->fleet);

	run->counts.photos++;
	run->counts.reused += !!host->row.row.model;
	if (rows_write_hosted(stdout, run->options.format, &host->row.row, host->member->name))
		return error_memory(err);
	return ferror(stdout) ? error_errno(err, "cannot write the results") : 0;
}
