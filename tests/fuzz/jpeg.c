// SPDX-License-Identifier: MIT
/* JPEG markers: our walk over them, and all that the decoder does with what they say. */
#include "tests/fuzz/fuzz.h"

#include "image/format.h"
#include "image/jpeg.h"
#include "image/jpeg_dc_only.h"

#define SIDE 16

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct decode_settings settings = {
		.preprocess = { .width = SIDE,
				.height = SIDE,
				.resize_width = SIDE,
				.resize_height = SIDE,
				.fit = FIT_CROP + size % 3,
				.interpolation = size / 3 % 3,
				.deviation = { 1, 1, 1 } },
		.pixel_limit = 4000000,
		.seconds_limit = 2,
	};
	uint8_t pixels[4 * SIDE * SIDE], *filtered = malloc(size + !size);
	struct picture picture = { .pixels = pixels };
	struct colour_converter colour = { 0 };
	float input[3 * SIDE * SIDE];
	struct error err;

	require(jpeg_dc_drop_ac_scans(filtered, data, size) <= size);
	free(filtered);
	if (format_sniff(data, size) == FORMAT_JPEG &&
	    !jpeg_decode(&picture, data, size, &settings, &colour, &err)) {
		require(picture_fits(&picture, &settings.preprocess));
		picture_to_input(input, &picture, &settings.preprocess);
	}
	colour_converter_release(&colour);
	return 0;
}
