/* SPDX-License-Identifier: MIT */
/*
 * "backbone": features of different backbones cannot be compared, so a search by example and an
 * export of features first ask each store which it has. The merged offer is the one to use.
 */
#pragma once

#include "ops/operation.h"

struct offer_request {
	struct view_request view;
	bool fullest; /* the backbone with the most features, in place of the default */

	/* An example photo, named by one of these, or by none. */
	const char *path; /* on the store, which labels it first if it is new */
	int64_t id;
	struct digest digest;
};

/*
 * Merged, it is that of the backbone with the most photos. It has the example's features if any
 * has.
 */
struct backbone_offer {
	int64_t photos; /* that have its features; if none, nothing else is set */
	struct digest key;
	const char *model;
	enum fit fit;
	size_t feature_count;

	struct digest example;
	const half *features; /* of the example */
	size_t known_count; /* of those: none, or @feature_count */
	struct slice calibration; /* of int8, if the caller may have to compute them; or nothing */
};

extern const struct operation backbone_operation;

/* The error of a store that is asked about features of a backbone other than its @own. */
int refuse_other_backbone(const struct backbone *own, struct error *err);
