/* SPDX-License-Identifier: MIT */
/* Pictures with which a machine's decoders can be tried. */
#pragma once

#include "base/macros.h"

struct sample {
	const uint8_t *data;
	size_t size;
};

/* Tiny, and of one colour. */
extern const struct sample sample_jpeg, sample_png;
extern const uint8_t sample_colour[3];

/*
 * A pattern of waves that differs by @number, enlarged by @zoom, for the caller to free. NULL when
 * out of memory.
 */
uint8_t *sample_make_jpeg(size_t *size, int width, int height, int number, int zoom);
