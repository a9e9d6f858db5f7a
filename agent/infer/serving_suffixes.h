/* SPDX-License-Identifier: MIT */
/*
 * The tuned suffixes of the deep heads that serve, at work on photos as these are first labelled.
 * They branch off the backbone's own pass, so the frozen front runs once. Any threads may share
 * them.
 */
#pragma once

#include "catalog/activation_caches.h"
#include "ingest/labeller.h"

/*
 * What one tuned suffix made of one photo. A list of them ends with one that has no record; free()
 * frees it.
 */
struct suffix_output {
	struct cache_keys keys;
	size_t record_size;
	half *record, *features;
};

/*
 * Have *@suffixes, which starts as NULL, be those that serve now. It stays NULL if no head is deep.
 */
int suffixes_follow(struct serving_suffixes **suffixes, struct labeller *labeller,
		    struct catalog *catalog, struct error *err);

/* Takes NULL. They must be returned before the labeller is closed. */
void suffixes_return(struct serving_suffixes *suffixes);

/*
 * A photo as the backbone's input, and the means to decode it again for a tuned suffix that learned
 * from copies.
 */
struct decoded {
	float *input;
	struct decoder *decoder;
	struct decodable photo;
};

/* Unless @features is NULL, it also gets the backbone's, in fp32. The input may be spoilt. */
int suffixes_compute(const struct serving_suffixes *suffixes, struct suffix_output **list,
		     float *features, const struct decoded *decoded, struct error *err);

/* NULL if that version's tuned suffix is not in @list, which may be NULL. */
const struct suffix_output *suffix_output_find(const struct suffix_output *list,
					       const struct cache_keys *keys);
