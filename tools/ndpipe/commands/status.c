// SPDX-License-Identifier: MIT
/* ndpipe status --cluster */
#include "base/log.h"
#include "cluster/overview.h"
#include "tools/ndpipe/across.h"

static int print_status(struct peer_group *peer_group, struct error *err)
{
	struct run *run = run_of(peer_group);
	json_t *status = overview_make(peer_group, run->options.format == OUTPUT_TABLE);

	run->counts.photos = fields_count(status, "photos");
	return output_object(run->options.format, status, err) ?: output_flush(err);
}

int command_status_across(struct run *run, struct error *err)
{
	struct message request = { json_pack("{ss}", "kind", "status") };
	struct peer_group peer_group;
	int ret = peer_group_open(&peer_group, run, ROLE_BOTH, err) ?:
		peer_group_ask(&peer_group, &request, true, err);

	ret = ret ?: print_status(&peer_group, err);
	peer_group_for_each(host, &peer_group) {
		const char *problem =
			json_string_value(json_object_get(host->member->report, "problem"));
		const char *obstacle = fields_text(host->member->report, "obstacle");

		if (*obstacle)
			log_warning("%s: %s", host->member->name, obstacle);
		if (problem)
			log_warning("%s: %s", host->member->name, problem);
		/* The totals are whole without a tuner. */
		host->spared = !(host->member->role & ROLE_STORE);
		if (host->spared && host->state)
			log_warning("the tuner %s is missing: %s", host->member->name,
				    host->reason.message);
	}
	message_release(&request);
	return peer_group_close(&peer_group, ret, err);
}
