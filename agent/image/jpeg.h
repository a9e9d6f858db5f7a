/* SPDX-License-Identifier: MIT */
/* JPEG through libjpeg-turbo, shrunk while still in the frequency domain and cropped early. */
#pragma once

#include "image/colour.h"
#include "image/scaler.h"

/* A @picture->orientation other than zero overrides the file's own. */
int jpeg_decode(struct picture *picture, const uint8_t *data, size_t size,
		const struct decode_settings *settings, struct colour_converter *colour,
		struct error *err);

/* What a GPU's decoder needs to make the same picture as jpeg_decode(). */
struct jpeg_outline {
	const uint8_t *data;
	size_t size; /* up to its end marker */
	int shrink; /* stored pixels to a decoded one, each way: 1, 2, 4 or 8 */
	int width, height; /* as decoded */
	struct picture picture; /* with no pixels */
	struct scaler scaler;
	struct colour_source colour;
};

/* Flags for jpeg_outline(). */
enum {
	OUTLINE_SHRINKS = 1 << 0, /* the other decoder can shrink as jpeg_decode() does */
	OUTLINE_LARGE = 1 << 1, /* also accept files that jpeg_decode() quickly shrinks by 8 */
};

/*
 * Fill in @outline from the file's header. Returns true only for a file that any decoder reads
 * alike: whole, in one Huffman scan, grey or YCbCr, and within the limits. Either way, release
 * @outline.
 */
bool jpeg_outline(struct jpeg_outline *outline, const uint8_t *data, size_t size,
		  const struct decode_settings *settings, unsigned int flags);
void jpeg_outline_release(struct jpeg_outline *outline);
