// SPDX-License-Identifier: MIT
/* A file of one scan, a row of MCUs at a time. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "image/fast_jpeg/frame.h"
#include "image/fast_jpeg/huffman.h"
#include "image/fast_jpeg/bitstream.h"
#include "kernels/cpu/simd.h"

#define MCU_BLOCKS 6

struct codes {
	struct skips skips;
	struct huffman dc, ac;
};

/* One of an MCU's blocks. */
struct block {
	const struct codes *codes;
	const struct plane *plane;
	int16_t *dc; /* in the row's first MCU */
	unsigned int *prediction;
};

struct baseline {
	struct frame *frame;
	struct block blocks[MCU_BLOCKS], *blocks_end;
	unsigned int predictions[FRAME_PLANES];
	struct scan scan;
	struct codes codes[FRAME_PLANES];
};

/*
 * Step over a block, from its DC symbol on. Each look-up waits for the one before it, so the
 * reader is filled after a look-up and not before, which keeps the load out of that chain.
 */
SIMD_INLINE bool skip_block(struct bit_reader *reader, const struct codes *codes, struct skip skip)
{
	for (unsigned int k = 0;;) {
		if (k + skip.terms < DCTSIZE2) {
			k += skip.terms;
			reader_drop(reader, skip.bits);
		} else if (__builtin_expect(k + skip.terms - SKIP_ENDS_BLOCK < DCTSIZE2, true)) {
			reader_drop(reader, skip.bits);
			return true;
		} else {
			/* A long code, or a block that is full and so has no code to end it. */
			struct symbol symbol =
				huffman_look_up(k ? &codes->ac : &codes->dc, reader->bits);

			reader_drop(reader, symbol.bits);
			if (!symbol.length || (k && symbol_ends_block(symbol)))
				return symbol.length;
			k += symbol.run + 1;
			if (k >= DCTSIZE2)
				return k == DCTSIZE2;
		}
		skip = codes->skips.from_ac[reader->bits >> (64 - SKIP_BITS)];
		reader_fill(reader);
	}
}

/* Read a block from its first AC symbol on. */
SIMD_INLINE bool sum_block(struct bit_reader *reader, const struct huffman *ac,
			   const struct jpeg_term *terms, struct jpeg_sums *sums)
{
	*sums = (struct jpeg_sums){ 0 };
	for (unsigned int k = 1; k < DCTSIZE2; k++) {
		struct symbol symbol = huffman_look_up(ac, reader->bits);
		int term;

		reader_fill(reader);
		term = symbol_term(symbol, reader->bits);
		reader_drop(reader, symbol.bits);
		if (symbol_ends_block(symbol))
			return symbol.length;
		k += symbol.run;
		if (k >= DCTSIZE2 || abs(term) > terms[k].limit)
			return false;
		sums->of[terms[k].sum] += term * terms[k].weight;
	}
	return true;
}

SIMD_INLINE bool read_block(struct bit_reader *reader, const struct block *block, size_t column,
			    bool wanted)
{
	const struct codes *codes = block->codes;
	const struct plane *plane = block->plane;
	struct skip skip = codes->skips.from_dc[reader->bits >> (64 - SKIP_BITS)];
	struct symbol symbol = huffman_look_up(&codes->dc, reader->bits);

	reader_fill(reader);
	*block->prediction += symbol_term(symbol, reader->bits);
	block->dc[column * plane->across] = (int16_t)*block->prediction;
	if (!plane->sums || !wanted)
		return skip_block(reader, codes, skip);
	reader_drop(reader, symbol.bits);
	return symbol.length && sum_block(reader, &codes->ac, plane->terms, &plane->sums[column]);
}

SIMD_KERNEL static bool read_row(struct baseline *baseline, int column, bool row_is_wanted)
{
	const struct frame *frame = baseline->frame;
	struct scan *scan = &baseline->scan;

	for (; column < frame->columns; column++) {
		bool wanted = row_is_wanted && column >= frame->left && column < frame->right;
		struct bit_reader reader;

		if (scan_restart_is_due(scan)) {
			if (!scan_restart(scan, 1))
				return false;
			memset(baseline->predictions, 0, sizeof(baseline->predictions));
		}
		reader = scan->reader;
		for (const struct block *block = baseline->blocks; block < baseline->blocks_end;
		     block++)
			if (!read_block(&reader, block, column, wanted))
				return false;
		scan->reader = reader;
		if (!scan_finish_mcu(scan))
			return false;
	}
	return true;
}

static bool read_rows(struct baseline *baseline)
{
	const struct frame *frame = baseline->frame;
	const struct jpeg_source_mgr *source = frame->jpeg->src;
	int interval = (int)frame->jpeg->restart_interval;
	int jumped = interval ? frame->top * frame->columns / interval : 0;
	int row = jumped * interval / frame->columns, column = jumped * interval % frame->columns;
	int end = frame->request->to_the_end ? frame->rows : frame->bottom;

	scan_start(&baseline->scan, source->next_input_byte,
		   source->next_input_byte + source->bytes_in_buffer, interval);
	if (jumped && !scan_restart(&baseline->scan, jumped))
		return false;
	for (; row < end; row++, column = 0) {
		bool wanted = row >= frame->top && row < frame->bottom;

		if (!read_row(baseline, column, wanted) || (wanted && !frame_push(frame, row, 0)) ||
		    clock_seconds() > frame->request->deadline)
			return false;
	}
	return true;
}

/* Planes with the same tables share them, which matters since they about fill the L1 cache. */
static const struct codes *build_codes(struct baseline *baseline, int index)
{
	const struct jpeg_decompress_struct *jpeg = baseline->frame->jpeg;
	int dc = jpeg->comp_info[index].dc_tbl_no, ac = jpeg->comp_info[index].ac_tbl_no;
	struct codes *codes = &baseline->codes[index];

	for (int i = 0; i < index; i++)
		if (jpeg->comp_info[i].dc_tbl_no == dc && jpeg->comp_info[i].ac_tbl_no == ac)
			return &baseline->codes[i];
	if (MAX(dc, ac) >= NUM_HUFF_TBLS ||
	    !huffman_build(&codes->dc, jpeg->dc_huff_tbl_ptrs[dc], true) ||
	    !huffman_build(&codes->ac, jpeg->ac_huff_tbl_ptrs[ac], false))
		return NULL;
	huffman_build_skips(&codes->skips, &codes->dc, &codes->ac);
	return codes;
}

static bool list_blocks(struct baseline *baseline)
{
	const struct frame *frame = baseline->frame;

	if (frame->jpeg->comps_in_scan != frame->plane_count)
		return false;
	baseline->blocks_end = baseline->blocks;
	for (int i = 0; i < frame->plane_count; i++) {
		const struct plane *plane = &frame->planes[i];
		const struct codes *codes = build_codes(baseline, i);

		if (!codes || frame->jpeg->cur_comp_info[i]->component_index != i)
			return false;
		for (int y = 0; y < plane->down; y++)
			for (int x = 0; x < plane->across; x++)
				*baseline->blocks_end++ =
					(struct block){ .codes = codes,
							.plane = plane,
							.dc = plane->dc + y * plane->width + x,
							.prediction = &baseline->predictions[i] };
	}
	return true;
}

bool baseline_decode(struct frame *frame)
{
	struct baseline *baseline = calloc(1, sizeof(*baseline));
	bool done;

	if (!baseline)
		return false;
	baseline->frame = frame;
	done = frame_allocate(frame, 1) && list_blocks(baseline) && read_rows(baseline);
	free(baseline);
	return done;
}
