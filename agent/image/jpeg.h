/* SPDX-License-Identifier: MIT */
/* JPEG through libjpeg-turbo, shrunk while still in the frequency domain and cropped early. */
#pragma once

#include "image/colour.h"

/* A @picture->orientation other than zero overrides the file's own. */
int jpeg_decode(struct picture *picture, const uint8_t *data, size_t size,
		const struct decode_settings *settings, struct colour_converter *colour,
		struct error *err);
