// SPDX-License-Identifier: MIT
/* What a bottleneck is fitted to. */
#include <math.h>
#include <stdlib.h>

#include "engine/cpu/matrix.h"
#include "head/delta.h"
#include "kernels/cpu/vector.h"
#include "train/finetune/bottleneck.h"

#define SUM_LIMIT 1e20f
#define SUM_PRECISION 1e-4

static size_t band_size(struct shape shape)
{
	return (1 + 2UL * shape.channels) * shape.channels;
}

int observations_init(struct observations *observations, struct shape shape, struct error *err)
{
	*observations = (struct observations){ .shape = shape };
	observations->sums = calloc(coding_band_count(shape) * band_size(shape), sizeof(float));
	return observations->sums ? 0 : error_memory(err);
}

static int add_products(float *sums, const float *band, struct shape shape, struct error *err)
{
	int cells = (int)coding_cell_count(shape), channels = shape.channels;

	return matrix_multiply(sums, channels, true, 1, matrix_transposed(band, channels, cells),
			       matrix_dense(band, cells, channels), err);
}

/* Each example's gradient counts the same, or the few that the head gets wrong would decide. */
int observations_add(struct observations *observations, const float *activations,
		     const float *gradients, struct error *err)
{
	struct shape shape = observations->shape;
	size_t channels = shape.channels, each = coding_cell_count(shape) * channels;
	size_t size = coding_band_count(shape) * each;
	float *bands = malloc(2 * size * sizeof(*bands)), *sums = observations->sums, length;
	int ret = 0;

	if (!bands)
		return error_memory(err);
	coding_take_apart(bands, activations, shape);
	coding_take_apart(bands + size, gradients, shape);
	length = cpu_length(bands + size, size);
	for (size_t i = size; i < 2 * size; i++)
		bands[i] /= length;
	for (float *band = bands; !ret && band < bands + size; band += each) {
		for (size_t row = 0; row < each; row += channels)
			cpu_add_scaled(sums, band + row, 1, channels);
		ret = add_products(sums + channels, band, shape, err);
		if (!ret)
			ret = add_products(sums + (1 + channels) * channels, band + size, shape,
					   err);
		sums += band_size(shape);
	}
	observations->count++;
	free(bands);
	return ret;
}

size_t observations_packed_size(struct shape shape)
{
	return coding_band_count(shape) * band_size(shape) * sizeof(float) + KIB;
}

/* A band's three sums travel apart, and of each matrix only the lower triangle. */
static size_t part_size(size_t channels, int part)
{
	return part % 3 ? channels * (channels + 1) / 2 : channels;
}

static float *part_values(const struct observations *observations, int part)
{
	size_t channels = observations->shape.channels;

	return observations->sums + part / 3 * band_size(observations->shape) +
		(part % 3 ? (1 + (part % 3 - 1) * channels) * channels : 0);
}

int observations_pack(struct bytes *out, const struct observations *observations, struct error *err)
{
	size_t channels = observations->shape.channels;
	float *packed = malloc(part_size(channels, 1) * sizeof(*packed));
	int ret = packed ? 0 : error_memory(err);

	for (int part = 0; !ret && part < 3 * coding_band_count(observations->shape); part++) {
		const float *values = part_values(observations, part);
		size_t count = 0;

		for (size_t row = 0; row < channels; row++)
			for (size_t column = 0; column <= (part % 3 ? row : 0); column++)
				packed[count++] = values[part % 3 ? row * channels + column : row];
		delta_round(packed, count, SUM_PRECISION);
		ret = delta_pack(out, packed, NULL, count, err);
	}
	free(packed);
	return ret;
}

static bool add_part(float *values, const float *packed, size_t channels, bool triangle)
{
	for (size_t row = 0; row < channels; row++) {
		for (size_t column = 0; column <= (triangle ? row : 0); column++, packed++) {
			if (fabsf(*packed) > SUM_LIMIT)
				return false;
			values[triangle ? row * channels + column : row] += *packed;
			if (triangle)
				values[column * channels + row] = values[row * channels + column];
		}
	}
	return true;
}

int observations_add_packed(struct observations *observations, struct slice in, size_t count,
			    struct error *err)
{
	size_t channels = observations->shape.channels;
	float *packed = malloc(part_size(channels, 1) * sizeof(*packed));
	int ret = 0;

	if (!packed)
		return error_memory(err);
	for (int part = 0; !ret && part < 3 * coding_band_count(observations->shape); part++) {
		ret = delta_unpack(&in, packed, NULL, part_size(channels, part), err);
		if (!ret && !add_part(part_values(observations, part), packed, channels, part % 3))
			ret = error_malformed(err, "the observations are absurdly large");
	}
	observations->count += count;
	free(packed);
	return ret;
}
