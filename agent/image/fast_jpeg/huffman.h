/* SPDX-License-Identifier: MIT */
/* JPEG's Huffman codes as look-up tables: to read one symbol, and to step over several at once. */
#pragma once

#include "image/fast_jpeg/decode.h"

#define SHORT_BITS 10
#define LONGEST_BITS 16
/* Of the 16-bit patterns, how many can begin with one of at most 256 codes that are not short. */
#define LONG_PATTERNS (256 << (LONGEST_BITS - SHORT_BITS - 1))

/* A code, then @size bits that give a term, which comes after @run zeros. */
struct symbol {
	uint8_t bits; /* the code's and the term's */
	uint8_t length; /* the code's; zero if there is no such code */
	uint8_t run, size;
};

struct huffman {
	struct symbol short_codes[1 << SHORT_BITS];
	unsigned int first_long;
	struct symbol long_codes[LONG_PATTERNS + 1];
};

/* False if @table is missing, or is one that libjpeg refuses. */
bool huffman_build(struct huffman *huffman, const JHUFF_TBL *table, bool is_dc);

/* The symbol that the high end of @bits begins with. */
static inline struct symbol huffman_look_up(const struct huffman *huffman, uint64_t bits)
{
	unsigned int pattern = bits >> (64 - LONGEST_BITS);

	if (__builtin_expect(pattern < huffman->first_long, true))
		return huffman->short_codes[bits >> (64 - SHORT_BITS)];
	return huffman->long_codes[MIN(pattern - huffman->first_long, LONG_PATTERNS)];
}

static inline bool symbol_ends_block(struct symbol symbol)
{
	return !symbol.size && symbol.run != 15;
}

/* A term whose first bit is clear is negative. There is no branch, since signs are random. */
static inline int symbol_term(struct symbol symbol, uint64_t bits)
{
	int64_t term = (int64_t)(bits << symbol.length), negative = ~term >> 63;
	int64_t magnitude = (int64_t)((uint64_t)(term ^ negative) >> 1 >> (63 - symbol.size));

	return (int)((magnitude ^ negative) - negative);
}

#define SKIP_BITS 12
#define SKIP_STUCK DCTSIZE2
#define SKIP_ENDS_BLOCK (2 * DCTSIZE2)

/* All the symbols whose codes lie within the next SKIP_BITS, up to the end of a block. */
struct skip {
	uint8_t bits;
	uint8_t terms; /* under 64, perhaps plus SKIP_ENDS_BLOCK; SKIP_STUCK if no code fits */
};

struct skips {
	struct skip from_ac[1 << SKIP_BITS]; /* first, since an offset costs a cycle a look-up */
	struct skip from_dc[1 << SKIP_BITS];
};

void huffman_build_skips(struct skips *skips, const struct huffman *dc, const struct huffman *ac);
