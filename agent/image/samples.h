/* SPDX-License-Identifier: MIT */
/* Two tiny pictures of one colour, with which a machine's decoders can be tried. */
#pragma once

#include "base/macros.h"

struct sample {
	const uint8_t *data;
	size_t size;
};

extern const struct sample sample_jpeg, sample_png;
extern const uint8_t sample_colour[3];
