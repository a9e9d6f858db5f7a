// SPDX-License-Identifier: MIT
#include "compact/jpeg_frequency_weights.h"

#include <math.h>

/* Coarse enough to stand out from rounding, and no coarser than copies are. */
#define PROBE_STEP 24

/* What is smaller than these is noise. */
#define LEAST_LOSS 1e-7
#define LEAST_ERROR 1.0

/* The outer radius of each ring. Chroma has fewer, since little of it is fine. */
static const double edges[TABLE_COUNT][RING_LIMIT] = {
	{ 0.5, 1.5, 2.9, 4.3, 5.9, 7.5, INFINITY },
	{ 0.5, 1.5, 3.2, 5.5, INFINITY },
};

double frequency_radius(int frequency)
{
	int row = frequency / BLOCK_SIDE, column = frequency % BLOCK_SIDE;

	return hypot(row, column);
}

static bool is_in_ring(enum copy_table table, int ring, int frequency)
{
	double radius = frequency_radius(frequency);

	return radius < edges[table][ring] && (!ring || radius >= edges[table][ring - 1]);
}

static int probe(struct sensitivity *sensitivity, struct design_tester *tester,
		 const struct design_result *finest, struct photo_range range,
		 enum copy_table table, int ring, struct error *err)
{
	struct design_result result = { .use = finest->use };
	double error = 0, radii = 0, count = 0;
	int ret;

	for (int i = 0; i < FREQUENCY_COUNT; i++)
		if (is_in_ring(table, ring, i))
			result.use.design.steps[table][i] = PROBE_STEP;
	ret = tester_run(tester, &result, range, err);
	for (int i = 0; i < FREQUENCY_COUNT; i++) {
		if (!is_in_ring(table, ring, i))
			continue;
		error += result.losses.errors[table][i] - finest->losses.errors[table][i];
		radii += frequency_radius(i);
		count++;
	}
	if (table == TABLE_CHROMA)
		error *= 2; /* it has two planes */
	sensitivity->rings[table][ring].radius = radii / count;
	sensitivity->rings[table][ring].logarithm =
		log(fmax(result.loss - finest->loss, fmax(finest->loss / 16, LEAST_LOSS)) /
		    fmax(error, LEAST_ERROR));
	return ret;
}

int sensitivity_measure(struct sensitivity *sensitivity, struct design_tester *tester,
			struct copy_use use, struct photo_range range, struct error *err)
{
	struct design_result finest = { .use.input = use.input,
					.use.design.side = use.design.side,
					.use.design.interpolation = use.design.interpolation,
					.use.design.chroma_shrink = 1 };
	int ret;

	*sensitivity = (struct sensitivity){ .side = use.design.side };
	memset(finest.use.design.steps, 1, sizeof(finest.use.design.steps));
	ret = tester_run(tester, &finest, range, err);
	for (enum copy_table table = 0; table < TABLE_COUNT; table++)
		for (int ring = 0; !ret && ring < RING_LIMIT && edges[table][ring]; ring++)
			ret = probe(sensitivity, tester, &finest, range, table, ring, err);
	return ret;
}

static double interpolate(const struct sensitivity *sensitivity, enum copy_table table,
			  double radius)
{
	const __typeof__(**sensitivity->rings) *inner = sensitivity->rings[table],
					       *outer = inner + 1;
	double share;

	for (int ring = 1; isfinite(edges[table][ring]) && outer->radius < radius; ring++)
		inner = outer++;
	share = fmin((radius - inner->radius) / (outer->radius - inner->radius), 1);
	return inner->logarithm + share * (outer->logarithm - inner->logarithm);
}

/* A plane at half the size has half the frequencies, and each of its errors covers four pixels. */
double sensitivity_step(const struct sensitivity *sensitivity, const struct copy_design *design,
			enum copy_table table, int frequency)
{
	int shrink = table == TABLE_CHROMA ? design->chroma_shrink : 1;
	double radius = frequency_radius(frequency) * design->side / sensitivity->side / shrink;

	return exp((interpolate(sensitivity, TABLE_LUMA, 1) -
		    interpolate(sensitivity, table, radius)) /
		   2) /
		shrink;
}
