/* SPDX-License-Identifier: MIT */
/* The solver's side of a deep training. For agent/train/deep/ alone. */
#pragma once

#include "label/deep/split.h"
#include "train/deep/batches.h"
#include "train/deep/stage.h"
#include "train/schooling.h"

/* Beside the numbers of shares. */
#define THE_SOLVER SIZE_MAX
#define EVERY_SHARE (SIZE_MAX - 1)

/* A stage, and where its weights lie among all. */
struct post {
	size_t holder;
	size_t first, size;
	struct stage_settings settings;
};

struct drill {
	struct schooling *schooling;
	const struct recipe *recipe;
	const struct layout *layout;
	struct error *err;

	struct syllabus syllabus;
	struct split split;
	struct batches batches;
	uint64_t step; /* the next */

	struct stage *own;
	struct post posts[STAGE_LIMIT];
	int post_count;
	size_t size; /* of all weights */

	/* The placement's. */
	struct pantry *pantry;
	struct courier *courier;
	struct bytes sum; /* of the last step's gradients */
};

struct placement {
	int (*start)(struct drill *drill); /* with no stage yet */
	int (*step)(struct drill *drill, double *loss); /* adds to it */
};

/* One stage on the tuner is a pipeline too. */
extern const struct placement pipeline_placement, copies_placement;

/* Of all trained blocks, with one slot. */
struct stage_settings drill_settings(const struct drill *drill, enum stage_duty duty);

/* Tell the shares the syllabus and the split. They give up any stage. */
int drill_enrol(struct drill *drill);

/* Have @holder make a stage, whose weights follow the last one's unless it has the split's block. */
int drill_add_post(struct drill *drill, size_t holder, struct stage_settings settings);
void drill_leave_posts(struct drill *drill);

/* This takes over @fields. @answer, if it is wanted, must have @size bytes; either way, release it. */
int drill_ask(struct drill *drill, size_t holder, json_t *fields, struct slice data, size_t size,
	      struct parcel *answer, struct error *err);

/* Some of one of the stages' arrays, wherever it is. */
int drill_get(struct drill *drill, int array, size_t first, float *values, size_t count);
int drill_put(struct drill *drill, int array, size_t first, const float *values, size_t count);

/*
 * Ask the shares for the "records" or the "features" of the examples at @indices. @keep gets each that
 * any has.
 */
typedef int record_keeper(void *context, size_t index, const half *record, struct error *err);
int drill_fetch(struct drill *drill, const char *kind, const struct coding *coding,
		const size_t *indices, size_t count, record_keeper *keep, void *context,
		struct error *err);
