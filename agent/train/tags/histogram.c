// SPDX-License-Identifier: MIT
#include "train/tags/histogram.h"

#include <math.h>

#define LOWEST (-8.0)
#define STEP (1.0 / 16)

void histogram_count(struct histogram *histogram, float score)
{
	histogram->bins[(int)fmin(fmax((score - LOWEST) / STEP, 0), HISTOGRAM_BINS - 1)]++;
}

void histogram_add(struct histogram *histogram, const struct histogram *more)
{
	for (int i = 0; i < HISTOGRAM_BINS; i++)
		histogram->bins[i] += more->bins[i];
}

double histogram_score(int bin)
{
	return LOWEST + (bin + 0.5) * STEP;
}

double histogram_above(const struct histogram *histogram, double score)
{
	double count = 0;

	for (int i = 0; i < HISTOGRAM_BINS; i++)
		count += histogram->bins[i] *
			fmin(fmax((histogram_score(i) - score) / STEP + 0.5, 0), 1);
	return count;
}

double histogram_quantile(const struct histogram *histogram, double share)
{
	double left = share * histogram_moments(histogram).count;

	for (int i = 0; i < HISTOGRAM_BINS; i++) {
		if (histogram->bins[i] > left)
			return LOWEST + (i + left / histogram->bins[i]) * STEP;
		left -= histogram->bins[i];
	}
	return 0;
}

struct moments histogram_moments(const struct histogram *histogram)
{
	double count = 0, sum = 0, squares = 0;

	for (int i = 0; i < HISTOGRAM_BINS; i++) {
		count += histogram->bins[i];
		sum += histogram->bins[i] * histogram_score(i);
		squares += histogram->bins[i] * histogram_score(i) * histogram_score(i);
	}
	if (!count)
		return (struct moments){ 0 };
	sum /= count;
	return (struct moments){ .count = count,
				 .mean = sum,
				 .variance = fmax(squares / count - sum * sum, 0) };
}
