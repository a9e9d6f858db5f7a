/* SPDX-License-Identifier: MIT */
/* Trellis quantisation of one block's DCT coefficients: it trades squared error against bits. */
#pragma once

#include "base/copy_design.h"

#define LEVEL_BITS 10
#define RUN_LIMIT 16

struct quantiser {
	uint8_t order[FREQUENCY_COUNT]; /* zigzag */
	float inverse_steps[FREQUENCY_COUNT]; /* in that order; 0 for one that is dropped */
	uint8_t code_bits[RUN_LIMIT][RUN_LIMIT]; /* by the zeros before a level, and its own bits */
	float thrift, margin_thrift, masking;
};

/* @counts and @symbols are a JPEG Huffman table, used to estimate the cost in bits. */
void quantiser_init(struct quantiser *quantiser, const struct copy_design *design,
		    enum copy_table table, const uint8_t counts[17], const uint8_t *symbols);

/* @levels and @frequencies are both row by row. */
void quantiser_run(const struct quantiser *quantiser, int16_t levels[FREQUENCY_COUNT],
		   const float frequencies[FREQUENCY_COUNT], bool in_margin);

/* The root mean square of a block's AC terms, plus a little so that it is never zero. */
float quantiser_activity(const float frequencies[FREQUENCY_COUNT]);
