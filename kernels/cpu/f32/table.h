/* SPDX-License-Identifier: MIT */
/* All the kernels, for the instruction set that the including file describes. */
#pragma once

#include "kernels/cpu/f32/attention.h"
#include "kernels/cpu/f32/small_winograd.h"
#include "kernels/cpu/f32/product.h"
#include "kernels/cpu/f32/stem.h"
#include "kernels/cpu/f32/strassen.h"
#include "kernels/cpu/f32/strided.h"
#include "kernels/cpu/f32/tiles.h"
#include "kernels/cpu/f32/winograd.h"

static const struct f32_kernels table = {
	.lanes = LANES,
	.sparse_cache = PARAMETER_GROUP * SPARSE_BAND * sizeof(float) * 3 / 2,
	.methods = {
		[F32_PRODUCT] = { product_packed_size, product_scratch_size, product_pack, product_run },
		[F32_STEM] = { product_packed_size, stem_scratch_size, stem_pack, stem_run },
		[F32_WINOGRAD] = { winograd_packed_size, winograd_scratch_size, winograd_pack, winograd_run },
		[F32_SMALL_WINOGRAD] = { small_winograd_packed_size, small_winograd_scratch_size, small_winograd_pack, small_winograd_run },
		[F32_STRASSEN] = { strassen_packed_size, strassen_scratch_size, strassen_pack, strassen_run },
	},
	.attention_scratch_size = attention_scratch_size,
	.attention = attention_run,
	.panel_width = PANEL,
	.multiply = strided_multiply,
	.tiles = { tiles_from_inputs, tiles_from_weights, tiles_to_outputs, tiles_from_gradients, tiles_to_weights },
};
