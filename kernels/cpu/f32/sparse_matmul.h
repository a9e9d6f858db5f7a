/* SPDX-License-Identifier: MIT */
/*
 * The same product as packed_matmul.h's, on the same panels, for rows that a ReLU has left mostly
 * zero. Each value that is not zero is multiplied with a band of several panels. That loads a
 * weight for every product, so the band is taken in depth blocks of SPARSE_DEPTH rows, which stay
 * in the first-level cache while all input rows go by.
 */
#pragma once

#include "kernels/cpu/f32/packed_matmul.h"

#define BAND_SUMS 8 /* vectors: as many as hide the latency of two units */
#define SPARSE_BAND ((size_t)BAND_SUMS * LANES)
#define SPARSE_DEPTH ((size_t)64) /* rows of weights: the bits of a mask */

/* Skipping zeros pays only if less than this share of the input is not zero. */
#define SPARSE_DENSITY 0.6

struct sparse_product {
	struct panel_product dense; /* with all of its columns, which are whole bands */
	uint64_t *masks; /* [depth block][row]: which values are not zero */
	float *sums; /* [row][SPARSE_BAND], between depth blocks */
};

/* In floats, for @rows that are at most @depth long. */
static size_t sparse_scratch_size(size_t rows, size_t depth)
{
	return rows * SPARSE_BAND + round_up(2 * rows * div_round_up(depth, SPARSE_DEPTH), LINE);
}

TARGET_INLINE uint64_t nonzero_lanes(vector values)
{
#if LANES == 16
	return _mm512_cmp_ps_mask(values, broadcast(0), _CMP_NEQ_UQ);
#else
	return _mm256_movemask_ps(_mm256_cmp_ps(values, broadcast(0), _CMP_NEQ_UQ));
#endif
}

/* Fill in the masks, for a depth of whole vectors. Returns whether there are enough zeros. */
TARGET_FUNCTION bool sparse_find_nonzeros(const struct sparse_product *sparse)
{
	const struct panel_product *product = &sparse->dense;
	size_t count = 0;

	for (size_t r = 0; r < product->rows; r++) {
		const float *in = product->in + r * product->in_stride;

		for (size_t first = 0; first < product->depth; first += SPARSE_DEPTH) {
			uint64_t mask = 0;

			for (size_t i = 0; i < min_size(SPARSE_DEPTH, product->depth - first);
			     i += LANES)
				mask |= nonzero_lanes(load(in + first + i)) << i;
			sparse->masks[first / SPARSE_DEPTH * product->rows + r] = mask;
			count += __builtin_popcountll(mask);
		}
	}
	return (double)count < SPARSE_DENSITY * (double)(product->rows * product->depth);
}

TARGET_INLINE void sparse_add(vector sums[BAND_SUMS], const float *in, uint64_t mask,
			      const float *weights, size_t panel_size)
{
	for (; mask; mask &= mask - 1) {
		size_t k = __builtin_ctzll(mask);
		const float *row = weights + k * PANEL;
		vector value = broadcast(in[k]);

		for_unrolled(p, SPARSE_BAND / PANEL) {
			/* Avoids an indexed address, which costs Intel's cores a further step. */
			__asm__("" : "+r"(row));
			for_unrolled(v, PANEL_VECTORS)
				sums[p * PANEL_VECTORS + v] += value * load(row + v * LANES);
			row += panel_size;
		}
	}
}

/*
 * The depth block that starts at @first, of the band that starts at @column. The next is
 * fetched meanwhile.
 */
TARGET_FUNCTION __attribute__((noinline)) void
sparse_multiply_block(const struct sparse_product *sparse, size_t column, size_t first)
{
	const struct panel_product product = sparse->dense;
	const uint64_t *masks = sparse->masks + first / SPARSE_DEPTH * product.rows;
	size_t panel_size = product.depth * PANEL;
	const float *band = product.panel + column * product.depth, *weights = band + first * PANEL;
	bool last = first + SPARSE_DEPTH >= product.depth;
	const float *next =
		last ? band + SPARSE_BAND * product.depth : weights + SPARSE_DEPTH * PANEL;
	size_t ahead = product.next_size ? SPARSE_DEPTH * PANEL : 0,
	       share = div_round_up(ahead, product.rows), fetched = 0;
	vector floor = broadcast(product.activation == F32_RELU ? 0 : -INFINITY);

	for (size_t r = 0; r < product.rows; r++) {
		const float *in = product.in + r * product.in_stride + first;
		float *kept = sparse->sums + r * SPARSE_BAND,
		      *out = product.out + r * product.out_stride + column;
		vector sums[BAND_SUMS];

		for (; fetched < min_size(ahead, (r + 1) * share); fetched += LINE)
			for_unrolled(p, SPARSE_BAND / PANEL)
				prefetch(next + p * panel_size + fetched);
		for_unrolled(i, SPARSE_DEPTH / LINE)
			__builtin_prefetch(in + 2 * product.in_stride + i * LINE);
		if (last) {
			for_unrolled(i, SPARSE_BAND / LINE)
				__builtin_prefetch(out + 2 * product.out_stride + i * LINE);
		}
		for_unrolled(v, BAND_SUMS)
			sums[v] = first	     ? load(kept + v * LANES) :
				product.bias ? load(product.bias + column + v * LANES) :
					       broadcast(0);
		sparse_add(sums, in, masks[r], weights, panel_size);
		if (!last) {
			for_unrolled(v, BAND_SUMS)
				store(kept + v * LANES, sums[v]);
			continue;
		}
		for_unrolled(v, BAND_SUMS)
			store(out + v * LANES,
			      at_least(floor,
				       product.accumulates ? sums[v] + load(out + v * LANES) :
							     sums[v]));
	}
}

/* Returns false, with nothing done, if the dense product is quicker. It cannot apply a GELU. */
TARGET_FUNCTION bool sparse_multiply(const struct panel_product *product, float *scratch)
{
	struct sparse_product sparse = { .dense = *product,
					 .masks = (uint64_t *)(scratch +
							       product->rows * SPARSE_BAND),
					 .sums = scratch };

	if (product->columns % SPARSE_BAND || product->depth % LANES ||
	    !sparse_find_nonzeros(&sparse))
		return false;
	for (size_t column = 0; column < product->columns; column += SPARSE_BAND)
		for (size_t first = 0; first < product->depth; first += SPARSE_DEPTH)
			sparse_multiply_block(&sparse, column, first);
	return true;
}
