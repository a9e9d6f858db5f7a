// SPDX-License-Identifier: MIT
#include "infer/activation_coding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/byte_compression.h"
#include "engine/cpu/matrix.h"
#include "head/delta.h"
#include "kernels/cpu/vector.h"

const char *coding_name(enum coding_kind kind)
{
	return (const char *const[]){ "fp16", "int8", "bottleneck" }[kind];
}

int coding_band_count(struct shape shape)
{
	return shape.height > 1 && shape.width > 1 ? BAND_LIMIT : 1;
}

size_t coding_cell_count(struct shape shape)
{
	if (coding_band_count(shape) == 1)
		return shape_positions(shape);
	return (size_t)DIV_ROUND_UP(shape.height, 2) * DIV_ROUND_UP(shape.width, 2);
}

size_t coding_rank_budget(struct shape shape)
{
	return shape_size(shape) / 4 / coding_cell_count(shape);
}

static size_t total_rank(const struct coding *coding)
{
	size_t total = 0;

	for (int band = 0; band < BAND_LIMIT; band++)
		total += coding->ranks[band];
	return total;
}

size_t coding_value_count(const struct coding *coding)
{
	if (coding->kind != CODING_BOTTLENECK)
		return 0;
	return (coding_band_count(coding->shape) + 2 * total_rank(coding)) * coding->shape.channels;
}

size_t coding_record_size(const struct coding *coding)
{
	if (coding->kind == CODING_BOTTLENECK)
		return DIV_ROUND_UP(total_rank(coding) * coding_cell_count(coding->shape), 2);
	if (coding->kind == CODING_INT8)
		return coding->shape.channels + DIV_ROUND_UP(shape_size(coding->shape), 2);
	return shape_size(coding->shape);
}

/* Where a corner of a cell lies. A cell that hangs over the edge repeats the last row or column. */
static size_t corner_offset(struct shape shape, size_t cell, int corner)
{
	size_t across = DIV_ROUND_UP(shape.width, 2);
	size_t y = MIN(cell / across * 2 + corner / 2, shape.height - 1UL);
	size_t x = MIN(cell % across * 2 + corner % 2, shape.width - 1UL);

	return (y * shape.width + x) * shape.channels;
}

/* Haar's transform, which is its own inverse. */
static void mix(float *const out[BAND_LIMIT], const float *const in[BAND_LIMIT], int channels)
{
	for (int c = 0; c < channels; c++) {
		float top = in[0][c] + in[1][c], top_step = in[0][c] - in[1][c];
		float bottom = in[2][c] + in[3][c], bottom_step = in[2][c] - in[3][c];

		out[0][c] = (top + bottom) / 2;
		out[1][c] = (top_step + bottom_step) / 2;
		out[2][c] = (top - bottom) / 2;
		out[3][c] = (top_step - bottom_step) / 2;
	}
}

static void transform(float *to, const float *from, struct shape shape, bool apart)
{
	size_t cells = coding_cell_count(shape);

	if (coding_band_count(shape) == 1) {
		memcpy(to, from, shape_size(shape) * sizeof(*to));
		return;
	}
	for (size_t cell = 0; cell < cells; cell++) {
		const float *in[BAND_LIMIT];
		float *out[BAND_LIMIT];

		for (int i = 0; i < BAND_LIMIT; i++) {
			size_t band = (i * cells + cell) * shape.channels;
			size_t corner = corner_offset(shape, cell, i);

			in[i] = from + (apart ? corner : band);
			out[i] = to + (apart ? band : corner);
		}
		mix(out, in, shape.channels);
	}
}

void coding_take_apart(float *bands, const float *activations, struct shape shape)
{
	transform(bands, activations, shape, true);
}

static int8_t code_of(float value)
{
	return (int8_t)__builtin_rintf(MAX(MIN(value, INT8_MAX), -INT8_MAX));
}

static void encode_int8(half *record, const float *values, struct shape shape, float *steps)
{
	size_t channels = shape.channels, size = shape_size(shape);
	int8_t *codes = (int8_t *)(record + channels);

	memset(steps, 0, channels * sizeof(*steps));
	for (size_t row = 0; row < size; row += channels)
		for (size_t c = 0; c < channels; c++)
			steps[c] = MAX(steps[c], fabsf(values[row + c]) / INT8_MAX);
	cpu_to_half(record, steps, channels);
	cpu_from_half(steps, record, channels);
	for (size_t row = 0; row < size; row += channels)
		for (size_t c = 0; c < channels; c++)
			codes[row + c] = code_of(steps[c] ? values[row + c] / steps[c] : 0);
}

static void decode_int8(float *values, const half *record, struct shape shape, float *steps)
{
	const int8_t *codes = (const int8_t *)(record + shape.channels);

	cpu_from_half(steps, record, shape.channels);
	for (size_t row = 0; row < shape_size(shape); row += shape.channels)
		for (int c = 0; c < shape.channels; c++)
			values[row + c] = (float)codes[row + c] * steps[c];
}

static size_t bands_size(struct shape shape)
{
	return coding_band_count(shape) * coding_cell_count(shape) * shape.channels;
}

/* The codes are [band][rank][cell]. @scratch has room for the bands twice. */
static int encode_bottleneck(const struct coding *coding, int8_t *codes, const float *values,
			     float *scratch, struct error *err)
{
	int cells = (int)coding_cell_count(coding->shape), channels = coding->shape.channels;
	float *band = scratch, *projected = scratch + bands_size(coding->shape);
	const float *mean = coding->values;
	int ret = 0;

	transform(band, values, coding->shape, true);
	for (int i = 0; !ret && i < coding_band_count(coding->shape); i++) {
		int rank = (int)coding->ranks[i];
		struct matrix encoder = matrix_dense(mean + channels, rank, channels);
		struct matrix centred = matrix_transposed(band, channels, cells);

		for (int cell = 0; cell < cells; cell++, band += channels)
			cpu_add_scaled(band, mean, -1, channels);
		ret = rank ? matrix_multiply(projected, cells, false, 1, encoder, centred, err) : 0;
		for (int k = 0; !ret && k < rank * cells; k++)
			*codes++ = code_of(projected[k]);
		mean += (1 + 2UL * rank) * channels;
	}
	return ret;
}

static int decode_bottleneck(const struct coding *coding, float *values, const int8_t *codes,
			     float *scratch, struct error *err)
{
	int cells = (int)coding_cell_count(coding->shape), channels = coding->shape.channels;
	float *band = scratch, *projected = scratch + bands_size(coding->shape);
	const float *mean = coding->values;
	int ret = 0;

	for (int i = 0; !ret && i < coding_band_count(coding->shape); i++) {
		int rank = (int)coding->ranks[i];
		struct matrix decoder =
			matrix_dense(mean + (1UL + rank) * channels, rank, channels);
		struct matrix taken = matrix_transposed(projected, cells, rank);

		for (int k = 0; k < rank * cells; k++)
			projected[k] = *codes++;
		for (size_t cell = 0; cell < (size_t)cells; cell++)
			memcpy(band + cell * channels, mean, channels * sizeof(*mean));
		ret = rank ? matrix_multiply(band, channels, true, 1, taken, decoder, err) : 0;
		band += (size_t)cells * channels;
		mean += (1 + 2UL * rank) * channels;
	}
	transform(values, scratch, coding->shape, false);
	return ret;
}

int coding_encode(const struct coding *coding, half *record, const half *activations,
		  struct error *err)
{
	size_t size = shape_size(coding->shape);
	float *values;
	int ret = 0;

	if (coding->kind == CODING_FP16) {
		memcpy(record, activations, size * sizeof(*record));
		return 0;
	}
	values = malloc((size + 2 * bands_size(coding->shape)) * sizeof(*values));
	if (!values)
		return error_memory(err);
	cpu_from_half(values, activations, size);
	record[coding_record_size(coding) - 1] = 0; /* it may have a byte to spare */
	if (coding->kind == CODING_INT8)
		encode_int8(record, values, coding->shape, values + size);
	else
		ret = encode_bottleneck(coding, (int8_t *)record, values, values + size, err);
	free(values);
	return ret;
}

int coding_decode(const struct coding *coding, float *activations, const half *record,
		  struct error *err)
{
	float *scratch;
	int ret = 0;

	if (coding->kind == CODING_FP16) {
		cpu_from_half(activations, record, shape_size(coding->shape));
		return 0;
	}
	scratch = malloc(2 * bands_size(coding->shape) * sizeof(*scratch));
	if (!scratch)
		return error_memory(err);
	if (coding->kind == CODING_INT8)
		decode_int8(activations, record, coding->shape, scratch);
	else
		ret = decode_bottleneck(coding, activations, (const int8_t *)record, scratch, err);
	free(scratch);
	return ret;
}

int coding_pack_records(struct bytes *out, const struct coding *coding, const half *records,
			size_t count, struct error *err)
{
	size_t size = count * coding_record_size(coding);

	if (coding->kind == CODING_FP16)
		return halves_pack(out, records, size, err);
	return packing_add(out, (const uint8_t *)records, size * sizeof(*records), err);
}

int coding_unpack_records(struct slice *in, const struct coding *coding, half *records,
			  size_t count, struct error *err)
{
	size_t size = coding_record_size(coding);
	int ret;

	if (coding->kind == CODING_FP16)
		return halves_unpack(in, records, count * size, err);
	ret = packing_take(in, (uint8_t *)records, count * size * sizeof(*records), err);
	for (size_t i = 0; !ret && coding->kind == CODING_INT8 && i < count; i++)
		for (int c = 0; c < coding->shape.channels; c++)
			if (!half_is_finite(records[i * size + c]))
				return error_malformed(err, "a scale is NaN or infinite");
	return ret;
}
