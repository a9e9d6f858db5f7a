// SPDX-License-Identifier: MIT
/* Seeded properties of resizing, over random sizes, fits, filters and orientations. */
#include "tests/support/unit.h"

#include <math.h>

#include "image/scaler.h"
#include "kernels/reference/resize.h"

#define ROUNDS 150
#define LONGEST_SIDE 120
#define LONGEST_INPUT 40
#define INPUT_BYTES (PIXEL_BYTES * LONGEST_INPUT * LONGEST_INPUT)
#define INPUT_FLOATS ((size_t)3 * LONGEST_INPUT * LONGEST_INPUT)

struct sample {
	struct preprocess preprocess;
	int width, height;
	uint8_t pixels[PIXEL_BYTES * LONGEST_SIDE * LONGEST_SIDE];
};

static void make_sample(struct sample *sample, int seed)
{
	struct preprocess *preprocess = &sample->preprocess;
	int margin;

	srand48(seed);
	*preprocess = (struct preprocess){ .deviation = { 1, 1, 1 } };
	preprocess->fit = FIT_CROP + random_below(3);
	preprocess->interpolation = random_below(3);
	preprocess->centre_to_even = random_below(2);
	preprocess->width = 1 + random_below(LONGEST_INPUT);
	preprocess->height = 1 + random_below(LONGEST_INPUT);
	margin = preprocess->fit == FIT_PAD ? 0 : random_below(8);
	preprocess->resize_width = preprocess->width + margin;
	preprocess->resize_height = preprocess->height + margin;
	sample->width = 1 + random_below(LONGEST_SIDE);
	sample->height = 1 + random_below(LONGEST_SIDE);
	for (size_t i = 0; i < sizeof(sample->pixels); i++)
		sample->pixels[i] = random_below(256);
}

/* The caller releases @scaler. */
static void scale(struct scaler *scaler, struct picture *picture, const struct sample *sample)
{
	scaler_plan(scaler, picture, sample->width, sample->height, &sample->preprocess);
	assert_true(picture_fits(picture, &sample->preprocess));
	ok(scaler_start(scaler, (struct shrunk_axis){ .size = sample->width, .factor = 1 },
			(struct shrunk_axis){ .size = sample->height, .factor = 1 }, &err));
	for (int y = scaler->top; y < scaler->bottom; y++)
		scaler_push(scaler, y,
			    sample->pixels + PIXEL_BYTES * (y * sample->width + scaler->left),
			    scaler->left);
	scaler_finish(scaler, picture);
}

static void to_input(float input[INPUT_FLOATS], const struct sample *sample, int orientation)
{
	uint8_t pixels[INPUT_BYTES];
	struct picture picture = { .pixels = pixels, .orientation = orientation };
	struct scaler scaler;

	scale(&scaler, &picture, sample);
	memset(input, 0, INPUT_FLOATS * sizeof(*input));
	picture_to_input(input, &picture, &sample->preprocess);
	scaler_release(&scaler);
}

static void the_fast_resize_equals_the_reference(void **state)
{
	static struct sample sample;

	for (int seed = 0; seed < ROUNDS; seed++) {
		uint8_t got[INPUT_BYTES], expected[INPUT_BYTES];
		struct picture picture = { .pixels = got, .orientation = 1 + seed % 8 };
		struct scaler scaler;

		make_sample(&sample, seed);
		scale(&scaler, &picture, &sample);
		reference_resize(expected, sample.pixels, &scaler.x, &scaler.y);
		assert_memory_equal(got, expected, PIXEL_BYTES * picture.width * picture.height);
		scaler_release(&scaler);
	}
}

static void a_plain_colour_stays_that_colour_and_fills_the_input(void **state)
{
	static struct sample sample;
	float input[INPUT_FLOATS];

	for (int seed = 0; seed < ROUNDS; seed++) {
		int level = 1 + seed * 7 % 255;

		make_sample(&sample, seed);
		memset(sample.pixels, level, sizeof(sample.pixels));
		to_input(input, &sample, 1 + seed % 8);
		for (int i = 0; i < 3 * sample.preprocess.width * sample.preprocess.height; i++)
			assert_true(input[i] == (float)level / 255 ||
				    (!input[i] && sample.preprocess.fit == FIT_PAD));
	}
}

/* Store an upright picture as EXIF defines it: by where its first row and first column belong. */
static void store_turned(struct sample *stored, const struct sample *upright, int orientation)
{
	static const char sides[][3] = { "", "TL", "TR", "BR", "BL", "LT", "RT", "RB", "LB" };
	const char *side = sides[orientation];
	bool rows_are_columns = side[0] == 'L' || side[0] == 'R';

	*stored = *upright;
	stored->width = rows_are_columns ? upright->height : upright->width;
	stored->height = rows_are_columns ? upright->width : upright->height;
	for (int i = 0; i < upright->width * upright->height; i++) {
		int x = i % upright->width, y = i / upright->width;
		int across = strchr(side, 'R') ? upright->width - 1 - x : x;
		int down = strchr(side, 'B') ? upright->height - 1 - y : y;
		size_t at = rows_are_columns ? across * stored->width + down :
					       down * stored->width + across;

		memcpy(stored->pixels + at * PIXEL_BYTES, upright->pixels + i * PIXEL_BYTES,
		       PIXEL_BYTES);
	}
}

static void every_orientation_gives_the_upright_picture(void **state)
{
	float got[INPUT_FLOATS], expected[INPUT_FLOATS];
	static struct sample upright, stored;

	for (int seed = 0; seed < ROUNDS; seed++) {
		make_sample(&upright, seed);
		/*
		 * Kept from the ends of the range, where the order of the passes changes what is
		 * clipped.
		 */
		for (size_t i = 0; i < sizeof(upright.pixels); i++)
			upright.pixels[i] = 64 + upright.pixels[i] / 2;
		to_input(expected, &upright, 1);
		for (int orientation = 2; orientation <= 8; orientation++) {
			store_turned(&stored, &upright, orientation);
			to_input(got, &stored, orientation);
			for (size_t i = 0; i < INPUT_FLOATS; i++)
				assert_true(fabsf(got[i] - expected[i]) < 2.5f / 255);
		}
	}
}

RUN_TESTS(cmocka_unit_test(the_fast_resize_equals_the_reference),
	  cmocka_unit_test(a_plain_colour_stays_that_colour_and_fills_the_input),
	  cmocka_unit_test(every_orientation_gives_the_upright_picture))
