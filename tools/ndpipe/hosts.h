/* SPDX-License-Identifier: MIT */
/*
 * Having hosts run a command's operations. The run's peer group is the members that --cluster and
 * --host lead to, or this process alone. What results point to lasts until the command ends.
 */
#pragma once

#include "command.h"

static inline struct run *run_of(const struct host *host)
{
	return container_of(host->peer_group, struct run, peer_group);
}

/* Those with any of @roles that --host admits. It does nothing if the group is open already. */
int run_open_peer_group(struct run *run, enum role roles, struct error *err);

/* Open the group for @operation, and call it there. Records are dropped; @result may be NULL. */
int run_call(struct run *run, const struct operation *operation, const void *request, void *result,
	     struct error *err);

/* Call the tuner that leads the run's cluster; or if none is open, this process. */
int run_call_leader(struct run *run, const struct operation *operation, const void *request,
		    void *result, struct error *err);

/* Print and count a row that has come from @host. */
int host_print_row(struct host *host, const struct row *row, struct error *err);

/*
 * For main(), after each command: name the group's hosts that are missing, and add to --stats.
 * Returns @status, the command's result, as their absence changes it: with some away,
 * ERROR_NOTHING_THERE is only incomplete, and if all refuse it has failed.
 */
int run_report_missing(struct run *run, int status, struct error *err);

/*
 * Name the stores that the leader's @result for a training session lacks, and add to --stats.
 * Returns the exit code, or an error.
 */
int run_report_session(struct run *run, const json_t *result, struct error *err);
