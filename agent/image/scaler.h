/* SPDX-License-Identifier: MIT */
/*
 * Resizes and crops a picture as its rows are decoded, so that the whole of it is never in
 * memory. It works in the stored orientation, and tells the decoder which part is needed.
 */
#pragma once

#include "image/picture.h"
#include "kernels/resample.h"

struct scaler {
	struct resample_axis x, y;
	int left, right, top, bottom; /* the source pixels that matter, after scaler_start() */
	uint8_t *rows; /* resized across, but not yet down */
};

/*
 * Choose the geometry for a photo of the stored size given, in @picture's orientation, and set
 * @picture's sizes. Afterwards each axis's scale is the most that a decoder may shrink it by.
 */
void scaler_plan(struct scaler *scaler, struct picture *picture, int width, int height,
		 const struct preprocess *preprocess);

/* One axis as the decoder delivers it. */
struct shrunk_axis {
	int size;
	int factor; /* stored pixels to a delivered one */
};

/* Instead of scaler_start(), when a GPU does the resizing. False when out of memory. */
bool scaler_make_taps(struct scaler *scaler, struct shrunk_axis x, struct shrunk_axis y);

int scaler_start(struct scaler *scaler, struct shrunk_axis x, struct shrunk_axis y,
		 struct error *err);

/* Give row @y, from top to bottom, as four-byte pixels that begin at column @origin. */
void scaler_push(struct scaler *scaler, int y, const uint8_t *row, int origin);
void scaler_finish(const struct scaler *scaler, struct picture *picture);
void scaler_release(struct scaler *scaler);
