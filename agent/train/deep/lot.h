/* SPDX-License-Identifier: MIT */
/* A lot is some of a batch's examples as they travel: without features, and each with its part in the loss. */
#pragma once

#include "train/deep/recipe.h"
#include "train/examples.h"

/* The examples at @indices, out of a batch of @batch. */
void lot_pack(struct bytes *out, const struct examples *examples, const size_t *indices,
	      size_t count, size_t batch);

/* It takes all of @in, and trusts nothing. On failure too, call lot_release(). */
int lot_unpack(struct examples *lot, const struct syllabus *syllabus, struct slice in,
	       struct error *err);
void lot_release(struct examples *lot);
