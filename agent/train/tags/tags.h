/* SPDX-License-Identifier: MIT */
/*
 * Training a head of tags. People teach only some of a photo's tags, so no photo is taken to lack
 * one unless they say so. Each tag is learned by itself against the library, from sums that the
 * shards make. Documentation/training.md has the method.
 */
#pragma once

#include "train/data/call_shards.h"
#include "train/eval/gate.h"

struct tag_training {
	struct training_session *session; /* its shards have their classes and features */
	const struct catalog_context *ctx; /* the solver's */
	const struct backbone *backbone;
	const struct thread_pool *pool;
	struct stored_head *head; /* it has its classes, and becomes a head of tags */
	int serving_version; /* to compare with, or 0 */

	/* Results, for which the caller gives room. */
	float *weights; /* [class][feature], and a bias after each */
	double *coverage; /* by class: the share of the library's other photos that get it, or -1 */
	struct gate_counts *counts; /* zeroed */
};

int tags_train(const struct tag_training *training, struct error *err);

/* As gate_decide(). */
void tags_decide(struct error *objection, const struct gate_counts *counts, int serving_version);
