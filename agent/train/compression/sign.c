// SPDX-License-Identifier: MIT
/*
 * Signs, with a scale for each chunk. Most of a gradient's length lies in a few values, which steps
 * of one size would take many messages to send. So each chunk is first rotated at random, which
 * evens its values out. The floats are the scales; the bytes are the rotation's seed and then the
 * signs.
 */
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "train/compression/method.h"

#define CHUNK ((size_t)1024)
#define SEED_SIZE sizeof(uint32_t)

/* The last chunk is padded to a power of two. */
static size_t padded(size_t count)
{
	size_t size = 8;

	while (size < count)
		size *= 2;
	return size;
}

static struct message_layout sign_lay_out(struct compress_format format)
{
	size_t count = format.rows * format.columns, chunks = DIV_ROUND_UP(count, CHUNK);
	size_t whole = (chunks - 1) * CHUNK;

	return (struct message_layout){ .floats = chunks,
					.bytes = SEED_SIZE + (whole + padded(count - whole)) / 8,
					.encode_work = 300 * (double)count,
					.add_work = 300 * (double)count };
}

static float sign_at(const uint8_t *bits, size_t index)
{
	return (float)(1 - 2 * (bits[index / 8] >> index % 8 & 1));
}

static void choose_flips(float *flips, size_t count, const uint8_t *seed)
{
	for (size_t first = 0; first < count; first += 64) {
		uint64_t bits = XXH3_64bits_withSeed(seed, SEED_SIZE, first);

		for (size_t i = 0; i < 64; i++)
			flips[first + i] = sign_at((uint8_t *)&bits, i);
	}
}

/* Hadamard's transform. Done twice, it multiplies by @size. */
static void hadamard(float *values, size_t size)
{
	float other[CHUNK], *from = values, *to = other;

	for (size_t done = 1; done < size; done *= 2) {
		float *next = from;

#pragma omp simd
		for (size_t i = 0; i < size / 2; i++) {
			to[i] = from[2 * i] + from[2 * i + 1];
			to[size / 2 + i] = from[2 * i] - from[2 * i + 1];
		}
		from = to;
		to = next;
	}
	memmove(values, from, size * sizeof(float));
}

static int sign_encode(struct compressor *compressor, float *scales, uint8_t *bytes,
		       struct error *err)
{
	size_t count = compressor->format.rows * compressor->format.columns;
	float flips[CHUNK] = { 0 };

	memcpy(bytes, &compressor->seed, SEED_SIZE);
	choose_flips(flips, MIN(count, CHUNK), bytes);
	for (size_t first = 0; first < count; first += CHUNK) {
		size_t used = MIN(count - first, CHUNK), size = padded(used);
		uint8_t *bits = bytes + SEED_SIZE + first / 8;
		float values[CHUNK] = { 0 }, total = 0;

#pragma omp simd
		for (size_t i = 0; i < used; i++)
			values[i] = compressor->pending[first + i] * flips[i];
		hadamard(values, size);
		for (size_t i = 0; i < size; i++) {
			total += fabsf(values[i]);
			bits[i / 8] |= (values[i] < 0) << i % 8;
		}
		scales[first / CHUNK] = total / (float)(size * size);
	}
	return 0;
}

static int sign_add(float *sum, float gain, struct compress_format format, const float *scales,
		    const uint8_t *bytes, struct error *err)
{
	size_t count = format.rows * format.columns;
	float flips[CHUNK] = { 0 }, values[CHUNK] = { 0 };

	choose_flips(flips, MIN(count, CHUNK), bytes);
	for (size_t first = 0; first < count; first += CHUNK) {
		size_t used = MIN(count - first, CHUNK), size = padded(used);
		float scale = gain * scales[first / CHUNK];

		for (size_t i = 0; i < size; i++)
			values[i] = sign_at(bytes + SEED_SIZE + first / 8, i);
		hadamard(values, size);
#pragma omp simd
		for (size_t i = 0; i < used; i++)
			sum[first + i] += scale * flips[i] * values[i];
	}
	return 0;
}

const struct compress_method sign_method = { .lay_out = sign_lay_out,
					     .encode = sign_encode,
					     .add = sign_add };
