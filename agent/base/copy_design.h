/* SPDX-License-Identifier: MIT */
/*
 * How a photo becomes its compact copy: an upright baseline JPEG. The same photo always gives the
 * same.
 */
#pragma once

#include <string.h>

#include "base/macros.h"

#define COPY_SIDE_LEAST 8
#define COPY_SIDE_MOST 1024

/* Of the longer side to the shorter. A copy has only the middle of a longer panorama. */
#define COPY_ASPECT_LIMIT 4

/* No JPEG of the largest copy is larger. */
#define COPY_SIZE_LIMIT (64 * MIB)

#define BLOCK_SIDE 8
#define FREQUENCY_COUNT 64

enum copy_table {
	TABLE_LUMA,
	TABLE_CHROMA,
	TABLE_COUNT
};

/* It is stored and hashed as it lies in memory. */
struct copy_design {
	uint16_t side; /* the shorter, in pixels; 0 if there is no design */
	uint8_t interpolation; /* an enum interpolation */
	uint8_t chroma_shrink; /* 1 for 4:4:4, or 2 for 4:2:0 */
	uint8_t thrift; /* the squared error that is worth one bit, in 256ths of a squared step */
	uint8_t masking; /* how far that grows in busy blocks, as a power in 16ths */
	uint8_t adaptation; /* how far a photo's steps grow with its contrast, likewise */
	uint8_t window; /* the middle square that the model sees, in 256ths of the side; or 0 */
	uint8_t margin_thrift; /* outside that, in 64ths */
	uint8_t zero;
	uint8_t steps[TABLE_COUNT][FREQUENCY_COUNT]; /* by rows; 0 drops the frequency */
};

_Static_assert(sizeof(struct copy_design) == 138, "a design has no padding");

static inline bool copy_design_is_sound(const struct copy_design *design)
{
	return design->side >= COPY_SIDE_LEAST && design->side <= COPY_SIDE_MOST &&
		design->interpolation <= 2 && design->chroma_shrink >= 1 &&
		design->chroma_shrink <= 2 && design->masking <= 16 && design->adaptation <= 16 &&
		design->steps[TABLE_LUMA][0] && design->steps[TABLE_CHROMA][0];
}

static inline bool copy_design_equal(const struct copy_design *a, const struct copy_design *b)
{
	return !memcmp(a, b, sizeof(*a));
}

/* A model that reads copies. It is all zeros for one that reads originals. */
struct copy_use {
	struct copy_design design;
	int input; /* the width of the model's input, which may be less than its own */
};
