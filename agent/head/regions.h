/* SPDX-License-Identifier: MIT */
/*
 * The features of a photo's regions, in about two bits each, so that any word can be scored against
 * them later. Catalogs store this form, so it must not change.
 *
 * A region is scaled to a length of 1 and split in two: a multiple of the whole photo's direction,
 * and the rest. The rest is rotated, which evens out its values, and each is rounded to one of four
 * levels. A region's record is that multiple and the step between levels as halves, and then the
 * levels as cpu_dot_two_bits() takes them.
 */
#pragma once

#include "kernels/shapes.h"

/* Of one photo. It is empty if they are not known. */
struct regions {
	const half *records;
	size_t size; /* in halves */
};

/* In halves. @width, the number of features, is a multiple of 8. */
static inline size_t regions_size(size_t count, size_t width)
{
	return count * (2 + width / 8);
}

/* @features has the whole photo's and then each region's. Those of the regions are spoilt. */
void regions_encode(half *records, float *features, size_t count, size_t width);

/* Fill @directions with @width values for each region. @features are the whole photo's. */
void regions_decode(float *directions, struct regions regions, const float *features, size_t width);

/* A vector that regions are to be multiplied by. */
struct region_probe {
	float *rotated;
	float sum; /* of those values */
};

/* Make @probe stand for @vector. It has room for @width values already. */
void region_probe_set(struct region_probe *probe, const float *vector, size_t width);

/*
 * The highest product of the probe's vector with a region. @whole is its product with the whole
 * photo's direction, which is also the result if @regions is empty.
 */
float regions_best_product(struct regions regions, const struct region_probe *probe, size_t width,
			   float whole);
