/* SPDX-License-Identifier: MIT */
/*
 * A cluster's one vocabulary. The last change is kept in the key-value store, signed, so that a
 * member which was away, joins later or comes to read text only later takes it up by itself.
 */
#pragma once

#include "cluster/peer_group.h"
#include "ops/model/vocabulary.h"

/* Ask the members, and warn of each that has another. @text lasts as long as the group. */
int shared_vocabulary_show(struct peer_group *members, const char **text, struct error *err);

/* Change it on the members that are present. Unless they all refuse, leave it for the others. */
int shared_vocabulary_change(struct peer_group *members, const struct vocabulary_request *request,
			     struct error *err);

/* For a member: give the catalog of @call the last change, if it has not had that yet. */
int shared_vocabulary_follow(struct cluster *cluster, struct operation_call *call,
			     struct error *err);
