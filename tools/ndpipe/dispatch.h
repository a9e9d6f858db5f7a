/* SPDX-License-Identifier: MIT */
/* Bringing labels to the stores that hold their photos, for teach and eval. */
#pragma once

#include "across.h"
#include "ops/teach.h"

struct dispatch {
	struct peer_group *peer_group;
	bool evaluation; /* each label goes to one store only, and nothing is left for those that are away */
	struct teach_options options;
	enum label_item_origin origin; /* not LABEL_ITEMS_LOCATED */
	char folder[PATH_MAX]; /* unless they are listed */
	struct label_list label_list; /* those that no store takes count as refused here */

	/* May be NULL. Any thread calls it for each result, and an error discards that. */
	int (*check)(const json_t *result, struct error *err);
	json_t *results; /* of the stores that had something to say; a store may give several */
};

/* The stores' counts go to the run. On failure too, call dispatch_release(). */
int dispatch_run(struct dispatch *dispatch, struct error *err);
void dispatch_release(struct dispatch *dispatch);

uint64_t dispatch_sum(const struct dispatch *dispatch, const char *key);
