/* SPDX-License-Identifier: MIT */
/* A shard's examples, tag by tag. What a tag has does not depend on any other tag. */
#pragma once

#include "train/data/shard.h"

enum earlier_result {
	NOT_RETESTED,
	GIVEN_BEFORE, /* the serving version learned from the photo, and gave it the tag */
	MISSED_BEFORE,
};

struct tag_member {
	const struct example *example;
	struct target target;
	int fold;
	enum earlier_result earlier;
};

struct tag_members {
	struct tag_member *all; /* by class */
	size_t *starts; /* of each class, and then the end */
};

/*
 * Fill @members, in the shard's own memory. Examples that are much alike, once the library's mean
 * features @centre are taken off, share a fold. This needs a snapshot.
 */
int tag_members_list(struct tag_members *members, struct shard *shard, const float *centre,
		     int serving_version, struct error *err);
