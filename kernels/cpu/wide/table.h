/* SPDX-License-Identifier: MIT */
/* All the kernels, for the instruction set that the including file describes. */
#pragma once

#include "kernels/cpu/wide/attention.h"
#include "kernels/cpu/wide/lean.h"
#include "kernels/cpu/wide/product.h"
#include "kernels/cpu/wide/stem.h"
#include "kernels/cpu/wide/strassen.h"
#include "kernels/cpu/wide/strided.h"
#include "kernels/cpu/wide/tiles.h"
#include "kernels/cpu/wide/winograd.h"

static const struct wide_kernels table = {
	.lanes = LANES,
	.sparse_cache = SHEET * SPARSE_BAND * sizeof(float) * 3 / 2,
	.methods = {
		[WIDE_PRODUCT] = { product_packed_size, product_scratch_size, product_pack, product_run },
		[WIDE_STEM] = { product_packed_size, stem_scratch_size, stem_pack, stem_run },
		[WIDE_WINOGRAD] = { winograd_packed_size, winograd_scratch_size, winograd_pack, winograd_run },
		[WIDE_LEAN_WINOGRAD] = { lean_packed_size, lean_scratch_size, lean_pack, lean_run },
		[WIDE_STRASSEN] = { strassen_packed_size, strassen_scratch_size, strassen_pack, strassen_run },
	},
	.attention_scratch_size = attention_scratch_size,
	.attention = attention_run,
	.panel_width = PANEL,
	.multiply = strided_multiply,
	.tiles = { tiles_from_inputs, tiles_from_weights, tiles_to_outputs, tiles_from_gradients, tiles_to_weights },
};
