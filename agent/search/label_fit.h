/* SPDX-License-Identifier: MIT */
/*
 * How well a taught label fits its photo, going by the other examples alone. Each label's examples
 * are taken to be a normal distribution around their mean, which is computed without the photo that
 * is judged. No head is used, since a head has learned the mistakes too. Any threads may share a
 * model.
 */
#pragma once

#include "base/error.h"

#define FIT_AXIS_LIMIT ((size_t)16)

/* Of the directions of the photos that have a label or, if it is negative, are said to lack it. */
struct label_sum {
	const char *label;
	bool negative;
	uint64_t count;
	float *values;
	size_t width;
};

/* For qsort() and bsearch(): by label, as people compare words. */
int label_sum_compare(const void *first, const void *second);

struct label_model {
	bool exclusive; /* the labels are classes, of which a photo has one */
	size_t width;

	/* Whitening: subtract the centre, damp the axes of most variance, and scale. */
	float *axes; /* the centre and then the axes, each of @width */
	size_t axes_size; /* in floats */
	float gain;

	struct label_sum *sums; /* in order, and whitened */
	size_t sum_count;
};

/* Scale @features to a length of 1. */
void features_to_direction(float *features, size_t width);

/*
 * Learn the whitening from @count directions, at least one, which are overwritten, and apply it to
 * the sums. @model->axes must have room for the centre and FIT_AXIS_LIMIT axes.
 */
int label_model_fit(struct label_model *model, float *sample, size_t count, struct error *err);

/* Whiten a sum of @count directions in place. */
void label_model_whiten(const struct label_model *model, float *values, uint64_t count);

/* What judging needs beside the model, computed once. For one thread. */
struct label_judge {
	const struct label_model *model;
	float *squares; /* the squared length of each sum */
	bool *taught; /* by sum: the caller marks the labels of the photo, which are no rivals */
	double positive_sums, positive_examples;
};

/* On failure too, release it. */
int label_judge_start(struct label_judge *judge, const struct label_model *model,
		      struct error *err);
void label_judge_release(struct label_judge *judge);

struct label_verdict {
	float logit; /* of the chance that the label is wrong; NaN if nothing can say */
	const char *suggested; /* a label that fits better, or NULL */
};

/*
 * Judge a whitened photo that is part of the sum @own. With @rivals that takes a product with every
 * sum. Without, it takes one or two, and suggests nothing.
 */
struct label_verdict label_judge_photo(const struct label_judge *judge, const float *photo,
				       const struct label_sum *own, bool rivals);
