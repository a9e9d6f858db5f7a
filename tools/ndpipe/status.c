// SPDX-License-Identifier: MIT
/* ndpipe status --cluster */
#include "base/log.h"
#include "cluster/overview.h"
#include "across.h"

static int print_status(struct fleet *fleet, struct error *err)
{
	struct run *run = run_of(fleet);
	json_t *status = overview_make(fleet, run->options.format == OUTPUT_TABLE);

	run->counts.photos = fields_count(status, "photos");
	return output_object(run->options.format, status, err) ?: output_flush(err);
}

int command_status_across(struct run *run, struct error *err)
{
	struct parcel request = { json_pack("{ss}", "kind", "status") };
	struct fleet fleet;
	int ret = fleet_open(&fleet, run, ROLE_BOTH, err) ?: fleet_ask(&fleet, &request, true, err);

	ret = ret ?: print_status(&fleet, err);
	fleet_for_each(host, &fleet) {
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
	parcel_release(&request);
	return fleet_close(&fleet, ret, err);
}
