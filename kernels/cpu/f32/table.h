/* SPDX-License-Identifier: MIT */
/* All the kernels, for the instruction set that the including file describes. */
#pragma once

#include "kernels/cpu/f32/attention.h"
#include "kernels/cpu/f32/small_winograd.h"
#include "kernels/cpu/f32/im2col.h"
#include "kernels/cpu/f32/stem.h"
#include "kernels/cpu/f32/strassen.h"
#include "kernels/cpu/f32/strided_matmul.h"
#include "kernels/cpu/f32/winograd_training.h"
#include "kernels/cpu/f32/winograd.h"

static const struct f32_kernels table = {
	.lanes = LANES,
	.sparse_cache = SPARSE_DEPTH * SPARSE_BAND * sizeof(float) * 3 / 2,
	.methods[F32_PRODUCT] = { .packed_size = product_packed_size,
				  .scratch_size = product_scratch_size,
				  .pack = product_pack,
				  .run = product_run },
	.methods[F32_STEM] = { .packed_size = product_packed_size,
			       .scratch_size = stem_scratch_size,
			       .pack = stem_pack,
			       .run = stem_run },
	.methods[F32_WINOGRAD] = { .packed_size = winograd_packed_size,
				   .scratch_size = winograd_scratch_size,
				   .pack = winograd_pack,
				   .run = winograd_run },
	.methods[F32_SMALL_WINOGRAD] = { .packed_size = small_winograd_packed_size,
					 .scratch_size = small_winograd_scratch_size,
					 .pack = small_winograd_pack,
					 .run = small_winograd_run },
	.methods[F32_STRASSEN] = { .packed_size = strassen_packed_size,
				   .scratch_size = strassen_scratch_size,
				   .pack = strassen_pack,
				   .run = strassen_run },
	.attention_scratch_size = attention_scratch_size,
	.attention = attention_run,
	.panel_width = PANEL,
	.multiply = strided_multiply,
	.tiles = { .from_inputs = tiles_from_inputs,
		   .from_weights = tiles_from_weights,
		   .to_outputs = tiles_to_outputs,
		   .from_gradients = tiles_from_gradients,
		   .to_weights = tiles_to_weights },
};
