// SPDX-License-Identifier: MIT
/*
 * The largest values, in ten bits each. The floats are four magnitudes. Then each value has a byte,
 * with its sign, which magnitude it has, and its place in a block of 32. Its block is in the bitmap
 * that follows, in Elias and Fano's way: the nth value of all, in block b, sets bit n + b.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "train/compression/method.h"

#define BLOCK 32
#define LEVELS 4
#define NEGATIVE 0x80
/* Fewer would save less than a packet's headers, and hold a small head back. */
#define FEWEST_KEPT 256
/* Between the largest magnitude and the least that is told apart. */
#define WIDEST_RANGE 256
#define SAMPLE_STEP 61

static size_t kept_of(size_t count)
{
	return MAX(count / BLOCK, MIN(count, FEWEST_KEPT));
}

static size_t bitmap_size(size_t count)
{
	return DIV_ROUND_UP(kept_of(count) + count / BLOCK, 8);
}

static struct message_layout top_k_lay_out(struct compress_format format)
{
	size_t count = format.rows * format.columns;

	return (struct message_layout){ .floats = LEVELS,
					.bytes = kept_of(count) + bitmap_size(count),
					.encode_work = 150 * (double)count,
					.add_work = 30 * (double)count };
}

/* These sort as the magnitudes do. */
static uint32_t magnitude_bits(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits & INT32_MAX;
}

/* Some of a message's values, by rising place. */
struct candidates {
	const float *values;
	uint32_t *places;
	size_t count;
};

/*
 * The least of the *@wanted largest magnitudes, found 11 bits at a time. *@wanted then counts its
 * ties.
 */
static float find_threshold(const struct candidates *list, size_t *wanted)
{
	uint32_t found = 0;
	float threshold;

	for (int shift = 22; shift >= 0; shift -= 11) {
		uint32_t counts[1 << 11] = { 0 }, digit = ARRAY_SIZE(counts) - 1;

		for (size_t i = 0; i < list->count; i++) {
			uint32_t rest =
				(magnitude_bits(list->values[list->places[i]]) ^ found) >> shift;

			if (rest < ARRAY_SIZE(counts))
				counts[rest]++;
		}
		while (digit && counts[digit] < *wanted)
			*wanted -= counts[digit--];
		found |= digit << shift;
	}
	memcpy(&threshold, &found, sizeof(found));
	return threshold;
}

static void list_from(struct candidates *list, size_t count, float floor)
{
	size_t listed = 0;

	for (size_t i = 0; i < count; i++) {
		list->places[listed] = i;
		listed += magnitude_bits(list->values[i]) >= magnitude_bits(floor);
	}
	list->count = listed;
}

/* A sample gives a floor that nearly always admits enough values, and few more. */
static void list_candidates(struct candidates *list, size_t count)
{
	size_t wanted = kept_of(count) / SAMPLE_STEP * 3 / 2 + 8;

	for (size_t i = 0; i < count; i += SAMPLE_STEP)
		list->places[list->count++] = i;
	list_from(list, count, find_threshold(list, &wanted));
	if (list->count < kept_of(count))
		list_from(list, count, 0);
}

static int top_k_encode(struct compressor *compressor, float *levels, uint8_t *entries,
			struct error *err)
{
	size_t count = compressor->format.rows * compressor->format.columns;
	size_t ties = kept_of(count), kept = 0;
	const float *values = compressor->pending;
	struct candidates list = { .values = values, .places = malloc(count * sizeof(uint32_t)) };
	double sums[LEVELS] = { 0 }, members[LEVELS] = { 0 };
	uint8_t *bitmap = entries + kept_of(count);
	float threshold, largest = 0, ratio;

	if (!list.places)
		return error_memory(err);
	list_candidates(&list, count);
	threshold = find_threshold(&list, &ties);
	for (size_t n = 0; n < list.count; n++)
		largest = MAX(largest, fabsf(values[list.places[n]]));
	ratio = powf(threshold * WIDEST_RANGE > largest ? largest / threshold : WIDEST_RANGE,
		     1.0f / LEVELS);
	for (size_t n = 0; n < list.count; n++) {
		size_t i = list.places[n];
		float magnitude = fabsf(values[i]), raised = magnitude * ratio;
		size_t level = 0, bit = kept + i / BLOCK;

		if (magnitude < threshold || (magnitude == threshold && !ties))
			continue;
		ties -= magnitude == threshold;
		for (; level < LEVELS - 1 && raised < largest; level++)
			raised *= ratio;
		sums[level] += magnitude;
		members[level]++;
		entries[kept++] = (values[i] < 0 ? NEGATIVE : 0) | level * BLOCK | i % BLOCK;
		bitmap[bit / 8] |= 1 << bit % 8;
	}
	for (size_t i = 0; i < LEVELS; i++)
		levels[i] = (float)(sums[i] / MAX(members[i], 1));
	free(list.places);
	return 0;
}

/* Returns whether the indices rise, are in range and are enough. @sum may be NULL. */
static bool scatter(float *sum, float gain, size_t count, const float *levels,
		    const uint8_t *entries)
{
	size_t wanted = kept_of(count), kept = 0, next = 0;

	for (size_t byte = 0; byte < bitmap_size(count); byte++) {
		for (unsigned bits = entries[wanted + byte]; bits; bits &= bits - 1, kept++) {
			size_t block = 8 * byte + __builtin_ctz(bits) - kept;
			uint8_t entry = entries[kept];
			size_t index = block * BLOCK + entry % BLOCK;

			if (kept == wanted || index < next || index >= count)
				return false;
			if (sum)
				sum[index] += (entry & NEGATIVE ? -gain : gain) *
					levels[entry / BLOCK % LEVELS];
			next = index + 1;
		}
	}
	return kept == wanted;
}

static int top_k_add(float *sum, float gain, struct compress_format format, const float *levels,
		     const uint8_t *entries, struct error *err)
{
	size_t count = format.rows * format.columns;

	if (!scatter(NULL, gain, count, levels, entries))
		return error_malformed(err, "the indices of a sparse matrix are wrong");
	scatter(sum, gain, count, levels, entries);
	return 0;
}

const struct compress_method top_k_method = { .lay_out = top_k_lay_out,
					      .encode = top_k_encode,
					      .add = top_k_add };
