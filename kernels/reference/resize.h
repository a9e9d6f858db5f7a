/* SPDX-License-Identifier: MIT */
/* A resize of four-byte pixels, one output byte at a time. */
#pragma once

#include "kernels/resample.h"

/* @in is the whole source, and @out gets @y->count rows of @x->count pixels. */
void reference_resize(uint8_t *out, const uint8_t *in, const struct resample_axis *x,
		      const struct resample_axis *y);
