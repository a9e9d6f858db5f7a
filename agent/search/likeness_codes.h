/* SPDX-License-Identifier: MIT */
/*
 * 64 bytes a photo, in memory, that tell roughly which photos are alike: the signs of a random
 * rotation of its features. They spare a search by likeness from reading all the features. Any
 * threads may share them.
 */
#pragma once

#include <pthread.h>

#include "catalog/backbones.h"

struct sketch;

/* Starts zeroed, but for the lock. */
struct sketches {
	pthread_mutex_t lock; /* guards the rest */
	int64_t backbone, cursor; /* that they are up to date with */
	float *centre; /* the mean of some photos' features, each scaled to a length of 1 */
	struct sketch *items; /* by content */
	size_t room;
};

void sketches_release(struct sketches *sketches);

/*
 * Up to *@count contents that may be the most like @features, in order, for the caller to free. It
 * needs a snapshot, and first sketches the photos that are new.
 */
int sketches_shortlist(struct sketches *sketches, struct catalog *catalog,
		       const struct backbone *backbone, const float *features, int64_t **contents,
		       size_t *count, struct error *err);
