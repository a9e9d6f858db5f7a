/* SPDX-License-Identifier: MIT */
/* Mending taught labels on all of a group's stores, for commands and routes alike. */
#pragma once

#include "cluster/peer_group.h"
#include "ops/teach/edit.h"

#define ERROR_NOTHING_TO_EDIT (-ENOKEY)
#define ERROR_EDIT_CONFLICTS (-ENOTUNIQ)

/* Why no member of a cluster may be asked for EDIT_REMOVE_HEAD. */
#define CLUSTER_KEEPS_HEADS                                                                       \
	"a cluster's heads cannot be removed, since its version registry would bring them back: " \
	"'labels remove' takes away their taught labels"

struct edit {
	struct edit_request request; /* its batch needs only an author, and no target is needed */

	/*
	 * The number of the batch to undo. With 0 it becomes that of the latest, of the request's
	 * head if it has one, that is in force and is no undoing.
	 */
	int64_t undoes;
	struct edit_result result;
};

/*
 * Check the edit against what the stores have, and make it. It is left as a deferred request for
 * those that are away. With either of the errors above, nothing has changed.
 */
int peer_group_edit(struct peer_group *peer_group, struct edit *edit, struct error *err);

/* Its result as users see it. NULL for want of memory. */
json_t *edit_describe(const struct edit *edit);
