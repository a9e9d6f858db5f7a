/* SPDX-License-Identifier: MIT */
/* A pass is one scan of a progressive file. It gives some bits of some terms of every block. */
#pragma once

#include "image/fast_jpeg/frame.h"
#include "image/fast_jpeg/huffman.h"
#include "image/fast_jpeg/bitstream.h"

/* What earlier passes found in a block, a bit for each term in zigzag order. */
struct history {
	uint64_t nonzero, negative;
};

struct pass_part {
	const struct plane *plane;
	struct history *histories; /* for each block of a plane that has sums */
	struct huffman codes;
	int prediction;
};

struct pass {
	int first, last; /* terms */
	int shift; /* of the lowest bit that it gives */
	bool refines;
	int part_count;
	struct pass_part parts[FRAME_PLANES];
	unsigned int empty_blocks; /* still to come in a run */
	struct scan scan;
};

/* Read a started scan down to the frame's bottom. AC terms are only for planes that have sums. */
bool pass_read(struct pass *pass, const struct frame *frame);
