// SPDX-License-Identifier: MIT
/*
 * Any design that counts as sound, and any picture, must give a JPEG that decodes with no
 * complaint.
 */
#include "tests/fuzz/fuzz.h"

#include "image/compact_copy.h"
#include "image/decoder.h"
#include "kernels/resample.h"

#define SIDE 40

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static uint8_t pixels[PIXEL_BYTES * SIDE * SIDE], room[sizeof(pixels)];
	struct decode_settings settings = { .preprocess = { .width = SIDE,
							    .height = SIDE,
							    .resize_width = SIDE,
							    .resize_height = SIDE,
							    .fit = FIT_PAD },
					    .pixel_limit = 1,
					    .seconds_limit = 60 };
	struct picture picture = { .pixels = pixels }, decoded = { .pixels = room };
	struct slice in = { .data = data, .size = size };
	struct copy_design design;
	struct bytes copy = { 0 };
	struct decoder *decoder;
	struct upright upright;
	struct error err;
	uint8_t shape[3];

	if (!slice_take(&in, &design, sizeof(design)) || !copy_design_is_sound(&design) ||
	    !slice_take(&in, shape, sizeof(shape)) || !in.size)
		return 0;
	picture.width = 1 + shape[0] % SIDE;
	picture.height = 1 + shape[1] % SIDE;
	picture.orientation = 1 + shape[2] % 8;
	for (size_t i = 0; i < sizeof(pixels); i++)
		pixels[i] = in.data[i % in.size];
	upright = picture_upright(&picture);

	decoder = decoder_create(&settings);
	require(!copy_encode(&copy, &picture, &design, &(struct copy_losses){ 0 }, &err));
	require(!decoder_make_picture(
		decoder, &decoded,
		(struct decodable){ .bytes = bytes_slice(&copy), .is_copy = true }, &err));
	require(decoded.facts.width == upright.width && decoded.facts.height == upright.height &&
		!*decoded.facts.warning);
	decoder_destroy(decoder);
	bytes_release(&copy);
	return 0;
}
