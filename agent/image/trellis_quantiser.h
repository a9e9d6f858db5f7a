/* SPDX-License-Identifier: MIT */
/*
 * From one block's frequencies to the levels that a JPEG holds, at the least cost in error and
 * bits.
 */
#pragma once

#include "base/copy_design.h"

#define LEVEL_BITS 10
#define RUN_LIMIT 16

/* The frequencies by rows, in the order in which a JPEG holds them. */
void quantiser_zigzag(uint8_t order[FREQUENCY_COUNT]);

struct quantiser {
	uint8_t order[FREQUENCY_COUNT];
	float inverse_steps[FREQUENCY_COUNT]; /* in that order; 0 for one that is dropped */
	uint8_t code_bits[RUN_LIMIT][RUN_LIMIT]; /* by the zeros before a level, and its own bits */
	float thrift, margin_thrift, masking;
};

/* The last two are a Huffman table as JPEG describes it, which stands in for the file's own. */
void quantiser_init(struct quantiser *quantiser, const struct copy_design *design,
		    enum copy_table table, const uint8_t counts[17], const uint8_t *symbols);

/* Both are by rows. */
void quantiser_run(const struct quantiser *quantiser, int16_t levels[FREQUENCY_COUNT],
		   const float frequencies[FREQUENCY_COUNT], bool in_margin);

/*
 * The root mean square of a block's variations, in pixel values, and a little so that it is never
 * zero.
 */
float quantiser_activity(const float frequencies[FREQUENCY_COUNT]);
