// SPDX-License-Identifier: MIT
/* ndpipe status */
#include "base/log.h"
#include "cluster/overview.h"
#include "daemon/agent_socket.h"
#include "tools/ndpipe/hosts.h"

static void warn_of_members(struct peer_group *peer_group)
{
	peer_group_for_each(host, peer_group) {
		const struct member *member = host->member;

		if (*fields_text(member->report, "obstacle"))
			log_warning("%s: %s", member->name,
				    fields_text(member->report, "obstacle"));
		if (*fields_text(member->report, "problem"))
			log_warning("%s: %s", member->name, fields_text(member->report, "problem"));
		/* The totals are whole without a tuner. */
		host->spared = !(member->role & ROLE_STORE);
		if (host->spared && host->state)
			log_warning("the tuner %s is missing: %s", member->name,
				    host->reason.message);
	}
}

int command_status(struct run *run, struct error *err)
{
	struct overview_options options = { .for_table = run->options.format == OUTPUT_TABLE };
	json_t *status;
	int ret = run_open_peer_group(run, ROLE_BOTH, err);

	if (!ret)
		ret = overview_make(&status, &run->peer_group, options, err);
	if (ret)
		return ret;
	if (!run->cluster) {
		if (!catalog_exists(run->catalog))
			log_note("there is no catalog in %s yet", catalog_folder(run->catalog));
		json_object_set_new(status, "agent",
				    agent_ask_status(catalog_folder(run->catalog)) ?: json_null());
	}
	run->counts.photos = fields_number(status, "photos");
	ret = output_object(run->options.format, status, err);
	warn_of_members(&run->peer_group);
	return ret;
}
