/* SPDX-License-Identifier: MIT */
/* A few long vectors at right angles, as power iteration needs them. Axes are [count][length]. */
#pragma once

#include "base/macros.h"

#define AXIS_LIMIT ((size_t)32)

/* Give each axis that is all zeros a random direction, and every axis a length of 1. */
void axes_revive(float *axes, size_t count, size_t length, uint64_t seed);

/*
 * Turn the axes into their matrix's right singular vectors, in no order, and set @sizes to the
 * singular values. Those beyond the matrix's rank become zeros.
 */
void axes_straighten(float *axes, float *sizes, size_t count, size_t length);
