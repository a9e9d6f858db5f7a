/* SPDX-License-Identifier: MIT */
/*
 * The filter taps of one axis of a resize. The arithmetic is that of Pillow, on which the
 * models were trained: antialiased, in fixed point, rounded to bytes after each axis.
 */
#pragma once

#include "kernels/shapes.h"

#define RESAMPLE_BITS 22
#define PIXEL_BYTES ((size_t)4)

enum resample_filter {
	RESAMPLE_BILINEAR,
	RESAMPLE_BICUBIC,
	RESAMPLE_LANCZOS,
};

struct resample_axis {
	enum resample_filter filter;
	int source_size;
	double scale; /* source pixels to one resized pixel */
	int64_t offset; /* the first resized pixel that is wanted */
	int count;

	/* The caller's memory, which resample_axis_fill() fills. */
	int *first, *taps; /* [count]: which source pixels make each output */
	int32_t *weights; /* [count][resample_axis_stride()] */
};

size_t resample_axis_stride(const struct resample_axis *axis);
void resample_axis_fill(const struct resample_axis *axis);
