/* SPDX-License-Identifier: MIT */
/* Brings each label of a request to teach or to evaluate to the stores that hold its photo. */
#pragma once

#include "cluster/peer_group.h"
#include "ops/teach/label_source.h"

struct label_call {
	const struct operation *operation;
	/* The first member of its request. Labels that no store takes count as refused here. */
	struct label_source *labels;
	enum label_purpose purpose;
	const char *head; /* that is evaluated */
	bool to_every_store; /* even to one that has none of the photos */
	record_visitor *visit; /* or NULL. Each store's thread calls it. */
	void *context;
	void *result; /* what it points to lasts until the group is released */
};

/*
 * As peer_group_call(). A label to evaluate goes to one store only. Labels to teach or to remove
 * are left as deferred requests for the stores that are away.
 */
int peer_group_route_labels(struct peer_group *peer_group, const struct label_call *call,
			    struct error *err);
