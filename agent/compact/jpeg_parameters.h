/* SPDX-License-Identifier: MIT */
/* A design as the search sees it: a few choices, each of which can be moved by steps. */
#pragma once

#include "compact/jpeg_frequency_weights.h"

struct design_parameters {
	const struct model *model;
	int input; /* the width of the model's input */
	int side_steps; /* eighths by which copies are smaller than the resized photo */
	int chroma_shrink;
	int reach[TABLE_COUNT]; /* the frequencies within this radius are kept */
	int tilt; /* steps by which high frequencies are coarser than was measured */
	int tint; /* the same for chroma */
	int thrift, masking, adaptation;
	double coarseness; /* the step of luma's lowest frequencies */
};

struct design_choice {
	const char *name;
	size_t offset; /* of the int that it moves, by @step and within these bounds */
	int step, least, most;
	bool (*change)(struct design_parameters *parameters, int steps); /* or else this moves it */
};

/* In the order in which they are tried, and ending with one that has no name. */
extern const struct design_choice design_choices[];

/* @direction is 1 or -1. Returns false, with @parameters spoilt, if it can go no further. */
bool parameters_step(struct design_parameters *parameters, const struct design_choice *choice,
		     int direction);

struct design_parameters parameters_start(const struct model *model);

/* These return false and change nothing if the result would be too small. */
bool parameters_shrink_input(struct design_parameters *parameters, int steps);
bool parameters_shrink_side(struct design_parameters *parameters, int steps);

/* Multiply its quantisation steps, within their limits. */
void parameters_coarsen(struct design_parameters *parameters, double factor);

/* The design without its tables, and then with them. */
struct copy_use parameters_without_tables(const struct design_parameters *parameters);
struct copy_use parameters_to_design(const struct design_parameters *parameters,
				     const struct sensitivity *sensitivity);
