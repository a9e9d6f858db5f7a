/* SPDX-License-Identifier: MIT */
/* A design as the search sees it: a few choices, each of which can be moved by steps. */
#pragma once

#include "compact/sensitivity.h"

struct sketch {
	const struct model *model;
	int input; /* the width of the model's input */
	/* Eighths that the copies are smaller than what that input is cropped from. */
	int side_steps;
	int chroma_shrink;
	int reach[TABLE_COUNT]; /* the frequencies within this radius are kept */
	int tilt,
		/* Steps by which high frequencies, and chroma, are coarser than was measured. */
		tint;
	int thrift, masking, adaptation;
	double coarseness; /* the step of luma's lowest frequencies */
};

struct sketch_choice {
	const char *name;
	/* @direction is 1 or -1. Returns false, with the sketch spoilt, if it can go no further. */
	bool (*change)(struct sketch *sketch, int direction);
};

/* In the order in which they are tried, and ending with one that has no name. */
extern const struct sketch_choice sketch_choices[];

struct sketch sketch_start(const struct model *model);

/* These return false and change nothing if it cannot be. */
bool sketch_shrink_input(struct sketch *sketch, int steps);
bool sketch_shrink_side(struct sketch *sketch, int steps);

/* Multiply its steps, as far as they go. */
void sketch_coarsen(struct sketch *sketch, double factor);

/* All but the tables. */
struct copy_use sketch_outline(const struct sketch *sketch);

struct copy_use sketch_draw(const struct sketch *sketch, const struct sensitivity *sensitivity);
