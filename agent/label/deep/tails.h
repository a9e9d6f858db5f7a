/* SPDX-License-Identifier: MIT */
/*
 * The tails of the deep heads that serve, at work on photos as these are first labelled. They branch
 * off the backbone's own pass, so the frozen front runs once. Any threads may share them.
 */
#pragma once

#include "catalog/caches.h"
#include "label/labeller.h"

/* What one tail made of one photo. A list of them ends with one that has no record; free() frees it. */
struct tailored {
	struct cache_keys keys;
	size_t record_size;
	half *record, *features;
};

/* Have *@tails, which starts as NULL, be those that serve now. It stays NULL if no head is deep. */
int tails_follow(struct tails **tails, struct labeller *labeller, struct catalog *catalog,
		 struct error *err);

/* Takes NULL. They must be returned before the labeller is closed. */
void tails_return(struct tails *tails);

/* A photo as the backbone's input, and the means to decode it again for a tail that learned from copies. */
struct decoded {
	float *input;
	struct decoder *decoder;
	struct decodable photo;
};

/* Unless @features is NULL, it also gets the backbone's, in fp32. The input may be spoilt. */
int tails_compute(const struct tails *tails, struct tailored **list, float *features,
		  const struct decoded *decoded, struct error *err);

/* NULL if that version's tail is not in @list, which may be NULL. */
const struct tailored *tailored_find(const struct tailored *list, const struct cache_keys *keys);
