/* SPDX-License-Identifier: MIT */
/* A command's peer group: the members that --cluster and --host lead to, or this process alone. */
#pragma once

#include "cluster/peer_group.h"
#include "command.h"

static inline struct run *run_of(const struct peer_group *peer_group)
{
	return peer_group->context;
}

/* Those with any of @roles that --host admits. On failure too, call peer_group_close(). */
int peer_group_open(struct peer_group *peer_group, struct run *run, enum role roles,
		    struct error *err);

/*
 * Name those that are missing, and add to --stats. Returns @status, a command's result, as their
 * absence changes it: with some away, ERROR_NOTHING_THERE is only incomplete, and if all refuse it
 * has failed.
 */
int peer_group_close(struct peer_group *peer_group, int status, struct error *err);

/* Print and count a row that has come from @host. */
int host_print_row(struct host *host, const struct row *row, struct error *err);
