/* SPDX-License-Identifier: MIT */
/*
 * A JPEG decoder for 1/8 scale, where nearly all of libjpeg's time goes on decoding coefficients
 * ("terms") that it then drops. This one skips them, and makes the same pixels. It has no errors or
 * warnings of its own: it leaves whatever is unusual or damaged to libjpeg.
 */
#pragma once

#include <stdio.h>

#include <jpeglib.h>

#include "base/macros.h"

struct fast_jpeg_request {
	int left, right, top, bottom; /* within the small picture, and not empty */
	bool to_the_end; /* check that a baseline file's rows below @bottom are there too */
	double deadline;
	/* Takes the rows in order, as four-byte pixels that begin at @left. */
	void (*push)(void *context, int y, const uint8_t *row);
	void *context;
};

/*
 * @jpeg has read its header from memory, without running out, and is not changed. False if the
 * file is left to libjpeg, even after some rows. A progressive file takes up to a fifth of the
 * memory that libjpeg would.
 */
bool fast_jpeg_decode(const struct jpeg_decompress_struct *jpeg,
		      const struct fast_jpeg_request *request);
