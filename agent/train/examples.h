/* SPDX-License-Identifier: MIT */
/*
 * What a head learns from: a copy of its taught labels and their features, divided into folds.
 * Nothing about them depends on the order in which they were taught. Once loaded they are
 * read-only, and any threads may share them.
 */
#pragma once

#include "catalog/heads.h"
#include "kernels/shapes.h"

#define FOLD_LIMIT 5

struct target {
	uint32_t class;
	bool negative;
};

struct example {
	int64_t content;
	size_t slot; /* of its features */
	uint64_t fingerprint; /* of its features */
	uint64_t unit; /* examples with the same one are held out together; 0 until it is known */
	int fold;
	float weight;
	size_t first_target;
	uint32_t target_count, positives;
};

/* Examples from @first up to, but not including, @end. */
struct span {
	size_t first, end;
};

struct examples {
	struct stored_head head; /* its name, classes and kind */
	size_t feature_count;
	struct example *items; /* by fold; those that are never held out come last */
	size_t count;
	struct target *targets;
	size_t target_count;
	struct span folds[FOLD_LIMIT];
	int fold_count;
	bool plentiful; /* so many that holding some out for good costs next to nothing */

	size_t taught; /* the rest are untaught photos, which a single class needs as a contrast */
	size_t lacking; /* taught photos that were left out for want of features */
	size_t several; /* photos with more than one label */

	half *features; /* or else they are in the nameless file @spill */
	size_t room, slots;
	int spill;
};

/* Needs a snapshot. Features beyond @memory bytes stay on disk. On failure too, release. */
int examples_load(struct examples *examples, struct catalog *catalog,
		  const struct backbone *backbone, const char *head, size_t memory,
		  struct error *err);
void examples_release(struct examples *examples);

/* Sort them into folds, and weigh them so that each class counts the same. */
int examples_divide(struct examples *examples, uint64_t seed, struct error *err);

/* A row is an example's features and then a 1, so that a bias is one more weight. */
static inline size_t examples_width(const struct examples *examples)
{
	return examples->feature_count + 1;
}

int examples_read(const struct examples *examples, float *rows, struct span span,
		  struct error *err);

/* Those in any fold, which come first. */
static inline size_t examples_held_out(const struct examples *examples)
{
	return examples->fold_count ? examples->folds[examples->fold_count - 1].end : 0;
}

static inline const struct target *example_targets(const struct examples *examples,
						   const struct example *example)
{
	return examples->targets + example->first_target;
}
