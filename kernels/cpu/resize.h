/* SPDX-License-Identifier: MIT */
/* The two passes of a resize of four-byte pixels. Results equal reference_resize()'s exactly. */
#pragma once

#include "kernels/resample.h"

/* Resize one row. @in starts at source pixel @origin and covers every tap of @x. */
void cpu_resize_row(uint8_t *out, const uint8_t *in, int origin, const struct resample_axis *x);

/* Blend rows of @row_bytes into @y->count rows. @in starts at source row @y->first[0]. */
void cpu_resize_columns(uint8_t *out, const uint8_t *in, size_t row_bytes,
			const struct resample_axis *y);
