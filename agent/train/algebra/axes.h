/* SPDX-License-Identifier: MIT */
/* A few long vectors at right angles, as power iteration needs them. Axes are [count][length]. */
#pragma once

#include "base/error.h"

#define AXIS_LIMIT ((size_t)32)

/* Give every axis a length of 1. One that is all zeros first gets a random direction. */
void axes_normalise(float *axes, size_t count, size_t length, uint64_t seed);

/*
 * Turn the axes into their matrix's right singular vectors, and set @sizes to the singular values.
 * Those beyond the matrix's rank become zeros.
 */
int axes_orthogonalise(float *axes, float *sizes, size_t count, size_t length, struct error *err);
