/* SPDX-License-Identifier: MIT */
/* Small known pictures, for testing a machine's decoders. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

struct sample {
	const uint8_t *data;
	size_t size;
};

/* Tiny, and of one colour. */
extern const struct sample sample_jpeg, sample_png;
extern const uint8_t sample_colour[3];

/* Add a JPEG to @out: a pattern of waves that differs by @number, enlarged by @zoom. */
int sample_make_jpeg(struct bytes *out, int width, int height, int number, int zoom,
		     struct error *err);
