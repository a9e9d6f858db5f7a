/* SPDX-License-Identifier: MIT */
/* A minibatch is some of a batch's examples as they travel: without features, and each with its part in the loss. */
#pragma once

#include "train/finetune/recipe.h"
#include "train/data/examples.h"

/* The examples at @indices, out of a batch of @batch. */
void minibatch_pack(struct bytes *out, const struct examples *examples, const size_t *indices,
		    size_t count, size_t batch);

/* It takes all of @in, and trusts nothing. On failure too, call minibatch_release(). */
int minibatch_unpack(struct examples *minibatch, const struct hyperparameters *hyperparameters,
		     struct slice in, struct error *err);
void minibatch_release(struct examples *minibatch);
