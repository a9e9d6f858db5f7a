/* SPDX-License-Identifier: MIT */
/*
 * When a head abstains. A class's prototype is the mean direction of its examples, and the floor is
 * a likeness (a cosine) that nearly all held-out examples reach, to prototypes made without them.
 */
#pragma once

#include "head/head.h"
#include "train/data/examples.h"

/* Fill the zeroed @prototypes, and the floor after them. @logits are the held-out examples'. */
int prototypes_fit(float *prototypes, const struct examples *examples, const float *logits,
		   struct error *err);

/* The steps of that, for examples that are on several hosts. */

/* Add each example's direction, times @gain, to the sums of its classes. */
int prototypes_add(float *sums, const struct examples *examples, struct span span, float gain,
		   struct error *err);
void prototypes_normalise(struct head *head);

/* After the first *@count, add each example's likeness to its best class's prototype, and sort. */
int prototypes_compare(float *likenesses, size_t *count, const struct head *head,
		       const struct examples *examples, struct span span, const float *logits,
		       struct error *err);

/* Of @total likenesses, the floor needs only the lowest, up to this rank. */
size_t prototypes_floor_rank(size_t total);
float prototypes_floor(float *lowest, size_t count, size_t total);
