/* SPDX-License-Identifier: MIT */
/*
 * What a shard does for tags. Its results are sums and counts, so no photo's features leave it.
 *
 * A photo is a few descriptors, and its score is their highest product with a tag's direction. With
 * an image-text model there is one for each region: the mean of that region's direction and the
 * whole photo's, which is how head/words.h scores. With any other, its features are the only one.
 */
#pragma once

#include "train/data/shard.h"
#include "train/tags/histogram.h"

/* A tag is fitted once without each fold of its examples, and last with them all. */
#define TAG_FITS (FOLD_LIMIT + 1)
#define FINAL_FIT FOLD_LIMIT

/* In one request. */
#define TAG_BATCH ((size_t)32)

/* Draw a sample of the shard's library, and deal each tag's examples into folds. */
extern const struct shard_op open_tags_op;

struct open_tags_request {
	bool reads_regions;
	int serving_version; /* its number, or 0 */
};

struct open_tags_result {
	float *sums; /* of the sample's descriptors, as sums_pack() lays them out */
	size_t count;
};

/* The request of the next two. */
struct tag_batch {
	size_t first, count; /* of the classes */
	const float *directions; /* [tag][fit][feature], and a bias after each; or none */
	size_t value_count;
};

/*
 * Sum each fit's examples. An example's descriptors count the more, the better they suit the fit's
 * direction; or equally, if there are no directions.
 */
extern const struct shard_op sum_tags_op;

struct tag_sums {
	/* [tag][fit][positive, negative][feature], and the number of examples after each */
	float *values;
	size_t count;
};

/* Count the scores that the directions give. */
extern const struct shard_op score_tags_op;

struct tag_scores {
	/* By the final fit. */
	struct histogram library; /* the sample, but for this tag's own examples */
	struct histogram learned; /* the positive examples */
	/* Those of them that the serving version learned from, and did or did not give the tag. */
	struct histogram given_before, missed_before;

	/* Each example by the fit without it, if that fit has a direction. */
	struct histogram held_out, held_out_negative;
};

struct tag_scores_result {
	struct tag_scores *tags;
	size_t count;
};
