/* SPDX-License-Identifier: MIT */
/*
 * Counts of a tag's scores, which are in units of the library's deviation. Those of shards add up.
 */
#pragma once

#include <stdint.h>

#define HISTOGRAM_BINS 384

struct histogram {
	uint32_t bins[HISTOGRAM_BINS];
};

/* A score beyond the range counts in the first or the last bin. */
void histogram_count(struct histogram *histogram, float score);
void histogram_add(struct histogram *histogram, const struct histogram *more);

/* The score in the middle of a bin. */
double histogram_score(int bin);

/* How many scores are at least @score, taking those of a bin to be evenly spread. */
double histogram_above(const struct histogram *histogram, double score);

/* The score below which a @share of them lie. */
double histogram_quantile(const struct histogram *histogram, double share);

/* All three are 0 for an empty histogram. */
struct moments {
	double count, mean, variance;
};

struct moments histogram_moments(const struct histogram *histogram);
