// SPDX-License-Identifier: MIT
#include "image/fast_jpeg/huffman.h"

#include <string.h>

static void add_code(struct huffman *huffman, unsigned int pattern, int length, uint8_t value)
{
	struct symbol symbol = {
		.bits = length + value % 16, .length = length, .run = value / 16, .size = value % 16
	};
	bool is_short = length <= SHORT_BITS;
	struct symbol *entries = is_short ?
		&huffman->short_codes[pattern >> (LONGEST_BITS - SHORT_BITS)] :
		&huffman->long_codes[pattern - huffman->first_long];

	for (int i = 0; i < 1 << ((is_short ? SHORT_BITS : LONGEST_BITS) - length); i++)
		entries[i] = symbol;
}

bool huffman_build(struct huffman *huffman, const JHUFF_TBL *table, bool is_dc)
{
	unsigned int pattern = 0, count = 0;

	if (!table)
		return false;
	memset(huffman->long_codes, 0, sizeof(huffman->long_codes));
	for (int length = 1; length <= LONGEST_BITS; length++) {
		for (int i = 0; i < table->bits[length]; i++) {
			unsigned int next = pattern + (1U << (LONGEST_BITS - length));

			/* No code may be all ones. */
			if (count == ARRAY_SIZE(table->huffval) || next >= 1U << LONGEST_BITS ||
			    (is_dc && table->huffval[count] > 15))
				return false;
			add_code(huffman, pattern, length, table->huffval[count++]);
			pattern = next;
		}
		if (length == SHORT_BITS)
			huffman->first_long = pattern;
	}
	return true;
}

/* Lengthen @skip by the AC symbols that follow it in @bits. */
static struct skip extend_skip(struct skip skip, const struct huffman *ac, uint64_t bits)
{
	for (;;) {
		struct symbol symbol = huffman_look_up(ac, bits << skip.bits);

		if (!symbol.length || skip.bits + symbol.length > SKIP_BITS ||
		    skip.terms + symbol.run + 1 >= DCTSIZE2)
			return skip.bits ? skip : (struct skip){ .bits = 0, .terms = SKIP_STUCK };
		skip.bits += symbol.bits;
		if (symbol_ends_block(symbol))
			return (struct skip){ .bits = skip.bits,
					      .terms = skip.terms + SKIP_ENDS_BLOCK };
		skip.terms += symbol.run + 1;
	}
}

void huffman_build_skips(struct skips *skips, const struct huffman *dc, const struct huffman *ac)
{
	for (uint64_t i = 0; i < 1 << SKIP_BITS; i++) {
		uint64_t bits = i << (64 - SKIP_BITS);
		struct symbol first = huffman_look_up(dc, bits);

		skips->from_ac[i] = extend_skip((struct skip){ .bits = 0, .terms = 0 }, ac, bits);
		skips->from_dc[i] = first.length && first.length <= SKIP_BITS ?
			extend_skip((struct skip){ .bits = first.bits, .terms = 1 }, ac, bits) :
			(struct skip){ .bits = 0, .terms = SKIP_STUCK };
	}
}
