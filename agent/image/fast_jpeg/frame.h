/* SPDX-License-Identifier: MIT */
/* The coefficients that a 1/8-scale picture needs, and their conversion to pixels. */
#pragma once

#include "image/fast_jpeg/decode.h"
#include "kernels/cpu/jpeg.h"

#define FRAME_PLANES 3

struct plane {
	int across, down; /* blocks in an MCU */
	size_t width; /* in blocks, to the end of the last MCU */
	uint16_t dc_step;
	int16_t *dc;
	struct jpeg_sums *sums; /* only for 4:2:0 chroma, whose blocks make 2x2 pixels */
	struct jpeg_term terms[DCTSIZE2];
	uint8_t *samples[2]; /* of one row of MCUs */
};

struct frame {
	const struct jpeg_decompress_struct *jpeg;
	const struct fast_jpeg_request *request;
	int columns, rows; /* in MCUs */
	int left, right, top, bottom; /* the MCUs that the request touches */
	int plane_count;
	struct plane planes[FRAME_PLANES];
	uint8_t *pixels;
};

/* Room for the terms of @rows rows of MCUs, all zero. Either way, release @frame. */
bool frame_allocate(struct frame *frame, int rows);
void frame_release(struct frame *frame);

/* Push the pixels of MCU row @row, whose terms are in row @stored. False if one is too large. */
bool frame_push(const struct frame *frame, int row, int stored);

bool baseline_decode(struct frame *frame);
bool progressive_decode(struct frame *frame);
