// SPDX-License-Identifier: MIT
#include "image/fast_jpeg/progressive_scan.h"

#include <stdlib.h>

#include "base/clock.h"

static unsigned int take_bits(struct bit_reader *reader, unsigned int count)
{
	unsigned int value;

	reader_fill(reader);
	value = reader->bits >> 1 >> (63 - count);
	reader_drop(reader, count);
	return value;
}

static inline struct symbol take_symbol(struct bit_reader *reader, const struct huffman *codes,
					int *term)
{
	struct symbol symbol;

	reader_fill(reader);
	symbol = huffman_look_up(codes, reader->bits);
	*term = symbol_term(symbol, reader->bits);
	reader_drop(reader, symbol.bits);
	return symbol;
}

static bool read_dc(struct pass *pass, struct pass_part *part, size_t block)
{
	int16_t *dc = &part->plane->dc[block];
	int difference;

	if (pass->refines) {
		*dc = (int16_t)(*dc | take_bits(&pass->scan.reader, 1) << pass->shift);
		return true;
	}
	if (!take_symbol(&pass->scan.reader, &part->codes, &difference).length)
		return false;
	part->prediction += difference;
	*dc = (int16_t)(part->prediction * (1U << pass->shift));
	return abs(part->prediction) <= INT16_MAX;
}

static void add_to_term(const struct pass *pass, size_t block, int k, int amount)
{
	const struct plane *plane = pass->parts->plane;

	plane->sums[block].of[plane->terms[k].sum] +=
		amount * (1 << pass->shift) * plane->terms[k].weight;
}

/* The limit has to hold whatever bits later passes give the term. */
static bool start_term(const struct pass *pass, size_t block, int k, int term)
{
	struct history *history = &pass->parts->histories[block];

	if ((abs(term) + 1) << pass->shift > pass->parts->plane->terms[k].limit)
		return false;
	history->nonzero |= 1ULL << k;
	history->negative |= (uint64_t)(term < 0) << k;
	add_to_term(pass, block, k, term);
	return true;
}

/* Each of @terms gets one more bit. */
static void refine_terms(struct pass *pass, size_t block, uint64_t terms)
{
	for (; terms; terms &= terms - 1) {
		int k = __builtin_ctzll(terms), bit = (int)take_bits(&pass->scan.reader, 1);
		int negative = (int)(pass->parts->histories[block].negative >> k & 1);

		add_to_term(pass, block, k, bit * (1 - 2 * negative));
	}
}

/* A run counts only terms that are still zero. The others are refined as it passes them. */
static bool read_ac(struct pass *pass, size_t block)
{
	uint64_t ahead = UINT64_MAX << pass->first & UINT64_MAX >> (63 - pass->last);
	uint64_t known = pass->refines ? pass->parts->histories[block].nonzero : 0;

	while (ahead && !pass->empty_blocks) {
		int term, k;
		struct symbol symbol = take_symbol(&pass->scan.reader, &pass->parts->codes, &term);
		uint64_t zeros = ahead & ~known;

		if (!symbol.length || (pass->refines && symbol.size > 1))
			return false;
		if (symbol_ends_block(symbol)) {
			pass->empty_blocks =
				(1U << symbol.run) + take_bits(&pass->scan.reader, symbol.run);
			break;
		}
		for (int i = 0; i < symbol.run; i++)
			zeros &= zeros - 1;
		if (!zeros)
			return false;
		k = __builtin_ctzll(zeros);
		refine_terms(pass, block, known & ahead & ~(UINT64_MAX << k));
		if (term && !start_term(pass, block, k, term))
			return false;
		ahead &= UINT64_MAX << k << 1;
	}
	if (pass->empty_blocks) {
		refine_terms(pass, block, known & ahead);
		pass->empty_blocks--;
	}
	return true;
}

/* In a pass of one plane, an MCU is one block. */
static bool read_mcu(struct pass *pass, size_t row, size_t column)
{
	if (pass->part_count == 1) {
		size_t block = row * pass->parts->plane->width + column;

		return pass->first ? read_ac(pass, block) : read_dc(pass, pass->parts, block);
	}
	for (struct pass_part *part = pass->parts; part < pass->parts + pass->part_count; part++) {
		const struct plane *plane = part->plane;
		size_t first = row * plane->down * plane->width + column * plane->across;

		for (int y = 0; y < plane->down; y++)
			for (int x = 0; x < plane->across; x++)
				if (!read_dc(pass, part, first + y * plane->width + x))
					return false;
	}
	return true;
}

static void reset_predictions(struct pass *pass)
{
	pass->empty_blocks = 0;
	for (int i = 0; i < pass->part_count; i++)
		pass->parts[i].prediction = 0;
}

bool pass_read(struct pass *pass, const struct frame *frame)
{
	size_t columns = frame->columns, rows = frame->bottom;

	if (pass->part_count == 1 && pass->parts->plane == frame->planes) {
		columns = frame->jpeg->comp_info->width_in_blocks;
		rows = MIN(rows * frame->planes->down, frame->jpeg->comp_info->height_in_blocks);
	}
	reset_predictions(pass);
	for (size_t row = 0; row < rows; row++) {
		for (size_t column = 0; column < columns; column++) {
			if (scan_restart_is_due(&pass->scan)) {
				if (!scan_restart(&pass->scan, 1))
					return false;
				reset_predictions(pass);
			}
			if (!read_mcu(pass, row, column) || !scan_finish_mcu(&pass->scan))
				return false;
		}
		if (clock_seconds() > frame->request->deadline)
			return false;
	}
	return true;
}
