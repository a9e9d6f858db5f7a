// SPDX-License-Identifier: MIT
#include "kernels/cpu/windows.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "kernels/cpu/simd.h"

/* The taps of one window that are inside the input. */
struct cover {
	long corner; /* the offset of its first tap, which may be outside */
	long top, bottom, left, right;
};

SIMD_INLINE struct cover cover_at(const struct windows *windows, size_t row)
{
	const struct shape in = windows->in;
	const struct window window = windows->window;
	long positions = (long)shape_positions(windows->out), position = (long)row % positions;
	long y = position / windows->out.width * window.stride - window.pad_y;
	long x = position % windows->out.width * window.stride - window.pad_x;

	return (struct cover){
		.corner = (((long)row / positions * in.height + y) * in.width + x) * in.channels,
		.top = MAX(-y, 0),
		.bottom = MIN(in.height - y, window.height),
		.left = MAX(-x, 0),
		.right = MIN(in.width - x, window.width),
	};
}

SIMD_INLINE long cover_tap(const struct windows *windows, struct cover cover, long y, long x)
{
	return cover.corner + (y * windows->in.width + x) * windows->in.channels;
}

SIMD_INLINE long cover_count(struct cover cover)
{
	return MAX(cover.bottom - cover.top, 0) * MAX(cover.right - cover.left, 0);
}

#define for_each_tap(y, x, cover)                                \
	for (long(y) = (cover).top; (y) < (cover).bottom; (y)++) \
		for (long(x) = (cover).left; (x) < (cover).right; (x)++)

SIMD_INLINE void add_scaled(float *restrict out, const float *restrict in, float gain, long count)
{
	for (long i = 0; i < count; i++)
		out[i] += gain * in[i];
}

/* Copies one window from the input to its row, or with @scatters adds the row to the input. */
SIMD_INLINE void move_window(const struct windows *windows, float *to, const float *from,
			     struct cover cover, struct matrix_part part, bool scatters)
{
	long channels = (long)windows->channels, first = (long)part.column;
	long end = first + (long)part.columns;
	/* With one group, the taps of a row are neighbours in memory. */
	long run = channels == windows->in.channels ? cover.right - cover.left : 1;

	for (long y = cover.top; y < cover.bottom; y++) {
		for (long x = cover.left; x < cover.right; x += run) {
			long column = (y * windows->window.width + x) * channels;
			long low = MAX(column, first);
			long count = MIN(column + run * channels, end) - low;
			long at = cover_tap(windows, cover, y, x) + low - column;

			if (count > 0 && scatters)
				add_scaled(to + at, from + (low - first), 1, count);
			else if (count > 0)
				memcpy(to + (low - first), from + at, count * sizeof(*to));
		}
	}
}

void cpu_gather(const struct windows *windows, float *copy, const float *in,
		struct matrix_part part)
{
	for (size_t i = 0; i < part.rows; i++, copy += part.stride) {
		struct cover cover = cover_at(windows, part.row + i);

		if (cover_count(cover) < (long)windows->window.height * windows->window.width)
			memset(copy, 0, part.columns * sizeof(*copy));
		move_window(windows, copy, in, cover, part, false);
	}
}

SIMD_KERNEL void cpu_scatter(const struct windows *windows, float *in, const float *copy,
			     struct matrix_part part)
{
	for (size_t i = 0; i < part.rows; i++, copy += part.stride)
		move_window(windows, in, copy, cover_at(windows, part.row + i), part, true);
}

SIMD_INLINE void find_largest(const struct windows *windows, float *restrict out,
			      const float *restrict in, struct cover cover)
{
	long channels = windows->in.channels;

	for (long c = 0; c < channels; c++)
		out[c] = -INFINITY;
	for_each_tap(y, x, cover) {
		const float *tap = in + cover_tap(windows, cover, y, x);

		for (long c = 0; c < channels; c++)
			out[c] = tap[c] > out[c] ? tap[c] : out[c];
	}
}

SIMD_KERNEL void cpu_max_pool(const struct windows *windows, float *out, const float *in)
{
	for (size_t i = 0; i < shape_positions(windows->out); i++, out += windows->in.channels)
		find_largest(windows, out, in, cover_at(windows, i));
}

SIMD_KERNEL void cpu_max_pool_backward(const struct windows *windows, float *in_gradient,
				       const float *gradient, const float *in, float *scratch)
{
	long channels = windows->in.channels;
	float *largest = scratch, *unclaimed = scratch + channels;

	for (size_t i = 0; i < shape_positions(windows->out); i++, gradient += channels) {
		struct cover cover = cover_at(windows, i);

		find_largest(windows, largest, in, cover);
		memcpy(unclaimed, gradient, channels * sizeof(*gradient));
		for_each_tap(y, x, cover) {
			long at = cover_tap(windows, cover, y, x);

#pragma omp simd
			for (long c = 0; c < channels; c++) {
				float rest = unclaimed[c];
				float claimed = in[at + c] == largest[c] ? rest : 0;

				in_gradient[at + c] += claimed;
				unclaimed[c] = rest - claimed;
			}
		}
	}
}

SIMD_INLINE float tap_share(struct window window, struct cover cover)
{
	return 1 /
		(float)(window.counts_padding ? (long)window.height * window.width :
						cover_count(cover));
}

SIMD_KERNEL void cpu_average_pool(const struct windows *windows, float *out, const float *in)
{
	long channels = windows->in.channels;

	memset(out, 0, shape_size(windows->out) * sizeof(*out));
	for (size_t i = 0; i < shape_positions(windows->out); i++, out += channels) {
		struct cover cover = cover_at(windows, i);

		for_each_tap(y, x, cover)
			add_scaled(out, in + cover_tap(windows, cover, y, x),
				   tap_share(windows->window, cover), channels);
	}
}

SIMD_KERNEL void cpu_average_pool_backward(const struct windows *windows, float *in_gradient,
					   const float *gradient)
{
	long channels = windows->in.channels;

	for (size_t i = 0; i < shape_positions(windows->out); i++, gradient += channels) {
		struct cover cover = cover_at(windows, i);

		for_each_tap(y, x, cover)
			add_scaled(in_gradient + cover_tap(windows, cover, y, x), gradient,
				   tap_share(windows->window, cover), channels);
	}
}
