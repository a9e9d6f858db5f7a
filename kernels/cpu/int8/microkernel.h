/* SPDX-License-Identifier: MIT */
/*
 * The windows of a few positions, read where they lie, times a panel of PANEL output channels that
 * is packed as [run][quad][channel][4]. A run is one row of a window. The sums stay in registers.
 */
#pragma once

#include "kernels/cpu/int8/vectors.h"

#define STRIP_ROWS (HAS_VNNI ? 6 : LANES > 8 ? 5 : 4)
#define PANEL_VECTORS (LANES / 4)
#define PANEL ((size_t)PANEL_VECTORS * LANES)

struct strip {
	const uint8_t *const *windows;
	size_t runs, run_size, run_stride;
	const int8_t *panel;
	const int8_t *next; /* is fetched meanwhile, @next_step bytes for each quad */
	size_t next_step;

	const float *scale, *bias, *old_scale;
	void *out;
	size_t out_stride;
	bool coded;
	float floor; /* the least value of an output in floats */
};

typedef integers strip_sums[STRIP_ROWS][PANEL_VECTORS];

TARGET_INLINE void strip_store(const struct strip *given, strip_sums sums, size_t rows,
			       size_t vectors, bool coded)
{
	/* A copy, since the compiler must assume that a store of bytes changes *@given. */
	const struct strip strip = *given;

	for_unrolled(r, rows) {
		uint8_t *codes = (uint8_t *)strip.out + r * strip.out_stride;
		float *floats = (float *)strip.out + r * strip.out_stride;
		vector values[PANEL_VECTORS];

		for_unrolled(v, vectors)
			values[v] = multiply_add(INTRINSIC(cvtepi32_ps)(sums[r][v]),
						 load(strip.scale + v * LANES),
						 load(strip.bias + v * LANES));
		if (strip.old_scale) {
			for_unrolled(v, vectors)
				values[v] =
					multiply_add(coded ? load_codes(codes + v * LANES) :
							     load(floats + v * LANES),
						     load(strip.old_scale + v * LANES), values[v]);
		}
		if (coded) {
			store_codes(codes, values, vectors);
			continue;
		}
		for_unrolled(v, vectors)
			store(floats + v * LANES, at_least(broadcast(strip.floor), values[v]));
	}
}

TARGET_INLINE void strip_multiply(const struct strip *strip, size_t rows, size_t vectors)
{
	const integers *panel = (const integers *)strip->panel;
	const int8_t *next = strip->next;
	const uint8_t *windows[STRIP_ROWS];
	strip_sums sums;

	for_unrolled(r, rows) {
		windows[r] = strip->windows[r];
		for_unrolled(v, vectors)
			sums[r][v] = (integers){ 0 };
	}
	for (size_t run = 0; run < strip->runs; run++) {
		size_t at = run * strip->run_stride, end = at + strip->run_size;

		do {
			integers weights[PANEL_VECTORS];

			__builtin_prefetch(next += strip->next_step, 0, 1);
			for_unrolled(v, vectors)
				weights[v] = (integers)keep_in_register((vector)panel[v]);
			for_unrolled(r, rows) {
				integers codes = broadcast_quad(windows[r] + at);

				for_unrolled(v, vectors)
					sums[r][v] = add_products(sums[r][v], codes, weights[v]);
			}
			panel += PANEL_VECTORS;
			at += QUAD;
		} while (at < end);
	}
	if (strip->coded)
		strip_store(strip, sums, rows, vectors, true);
	else
		strip_store(strip, sums, rows, vectors, false);
}

typedef void strip_function(const struct strip *strip);

#if STRIP_ROWS == 6
#define EACH_HEIGHT(make, v) make(1, v) make(2, v) make(3, v) make(4, v) make(5, v) make(6, v)
#elif STRIP_ROWS == 5
#define EACH_HEIGHT(make, v) make(1, v) make(2, v) make(3, v) make(4, v) make(5, v)
#else
#define EACH_HEIGHT(make, v) make(1, v) make(2, v) make(3, v) make(4, v)
#endif

/* By the number of rows, and then in steps of INT8_CHANNELS columns. */
#if PANEL_VECTORS == 4
#define EACH_STRIP(make) \
	EACH_HEIGHT(make, 1) EACH_HEIGHT(make, 2) EACH_HEIGHT(make, 3) EACH_HEIGHT(make, 4)
#else
#define EACH_STRIP(make) EACH_HEIGHT(make, 2)
#endif

#define DEFINE_STRIP(r, v)                                              \
	TARGET_FUNCTION void strip_##r##_##v(const struct strip *strip) \
	{                                                               \
		strip_multiply(strip, r, v);                            \
	}
#define NAME_STRIP(r, v) strip_##r##_##v,

EACH_STRIP(DEFINE_STRIP)

static strip_function *const strip_functions[] = { EACH_STRIP(NAME_STRIP) };

static strip_function *strip_for(size_t rows, size_t columns)
{
	return strip_functions[(columns / INT8_CHANNELS - 1) * STRIP_ROWS + rows - 1];
}
