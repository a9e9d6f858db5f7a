/* SPDX-License-Identifier: MIT */
/*
 * How much each frequency matters to a model: the agreement that is lost for a unit of squared
 * error in it. It is measured by coarsening one ring of frequencies at a time, so any model will
 * do.
 */
#pragma once

#include "compact/evaluate_copies.h"

#define RING_LIMIT 7

struct sensitivity {
	int side; /* of the copies that it was measured on, in 4:4:4 */
	struct {
		double radius, logarithm;
	} rings[TABLE_COUNT][RING_LIMIT];
};

/* @use gives the side, the interpolation and the input. */
int sensitivity_measure(struct sensitivity *sensitivity, struct design_tester *tester,
			struct copy_use use, struct photo_range range, struct error *err);

/*
 * The quantisation step for one frequency of @design, relative to that for the lowest of luma. With
 * these steps, one more bit gains the same agreement whichever frequency it is spent on.
 */
double sensitivity_step(const struct sensitivity *sensitivity, const struct copy_design *design,
			enum copy_table table, int frequency);

/* In cycles to 16 pixels. */
double frequency_radius(int frequency);
