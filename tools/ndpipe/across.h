/* SPDX-License-Identifier: MIT */
/* A command's fleet: the members that --cluster and --host lead to. */
#pragma once

#include "cluster/fleet.h"
#include "command.h"

static inline struct run *run_of(const struct fleet *fleet)
{
	return fleet->context;
}

/* Those with any of @roles that --host admits. On failure too, call fleet_close(). */
int fleet_open(struct fleet *fleet, struct run *run, enum role roles, struct error *err);

/*
 * Name those that are missing, and add to --stats. Returns @status, a command's result, as their absence
 * changes it: with some away, ERROR_NOTHING_THERE is only incomplete, and if all refuse it has failed.
 */
int fleet_close(struct fleet *fleet, int status, struct error *err);

/* Print and count the host's @row. */
int host_print_row(struct host *host, struct error *err);
