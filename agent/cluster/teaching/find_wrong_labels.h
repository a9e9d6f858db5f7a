/* SPDX-License-Identifier: MIT */
/* Judges a head's taught labels by the examples of all of a group's stores together. */
#pragma once

#include "cluster/peer_group.h"
#include "ops/teach/wrong_labels.h"

/*
 * Fill in @request's key and model, and then do as peer_group_call() does: @visit gets each struct
 * wrong_label, the worst first.
 */
int peer_group_find_wrong_labels(struct peer_group *peer_group,
				 struct wrong_labels_request *request, record_visitor *visit,
				 void *context, struct wrong_labels_result *result,
				 struct error *err);
