// SPDX-License-Identifier: MIT
#include "kernels/resample.h"

#include <math.h>

static double sinc(double x)
{
	return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static int radius(enum resample_filter filter)
{
	return filter == RESAMPLE_BILINEAR ? 1 : filter == RESAMPLE_BICUBIC ? 2 : 3;
}

static double response(enum resample_filter filter, double x)
{
	x = fabs(x);
	if (x >= radius(filter))
		return 0;
	if (filter == RESAMPLE_BILINEAR)
		return 1 - x;
	if (filter == RESAMPLE_LANCZOS)
		return sinc(x) * sinc(x / 3);
	/* Keys's cubic with a = -1/2. */
	return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
}

size_t resample_axis_stride(const struct resample_axis *axis)
{
	return 2 * (size_t)ceil(radius(axis->filter) * fmax(axis->scale, 1)) + 1;
}

void resample_axis_fill(const struct resample_axis *axis)
{
	double stretch = fmax(axis->scale, 1), reach = radius(axis->filter) * stretch;

	for (int i = 0; i < axis->count; i++) {
		int32_t *weights = axis->weights + i * resample_axis_stride(axis);
		double centre =
			fmin(((double)axis->offset + i + 0.5) * axis->scale, axis->source_size);
		int first = (int)fmax(centre - reach + 0.5, 0);
		int taps = (int)fmin(centre + reach + 0.5, axis->source_size) - first;
		double start = first + 0.5 - centre, total = 0;

		for (int tap = 0; tap < taps; tap++)
			total += response(axis->filter, (start + tap) / stretch);
		for (int tap = 0; tap < taps; tap++)
			weights[tap] =
				(int32_t)lround(response(axis->filter, (start + tap) / stretch) /
						total * (1 << RESAMPLE_BITS));
		axis->first[i] = first;
		axis->taps[i] = taps;
	}
}
