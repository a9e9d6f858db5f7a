// SPDX-License-Identifier: MIT
/* Seeded properties of resizing, over random sizes, fits, filters and orientations. */
#include "tests/support/unit.h"

#include <math.h>

#include "image/scaler.h"
#include "kernels/reference/resize.h"

#define TRIALS 150
#define LONGEST_SIDE 120
#define LONGEST_INPUT 40
#define INPUT_BYTES (PIXEL_BYTES * LONGEST_INPUT * LONGEST_INPUT)
#define INPUT_FLOATS ((size_t)3 * LONGEST_INPUT * LONGEST_INPUT)

struct trial {
	struct preprocess preprocess;
	int width, height;
	uint8_t pixels[PIXEL_BYTES * LONGEST_SIDE * LONGEST_SIDE];
};

static void make_trial(struct trial *trial, int seed)
{
	struct preprocess *preprocess = &trial->preprocess;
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
	trial->width = 1 + random_below(LONGEST_SIDE);
	trial->height = 1 + random_below(LONGEST_SIDE);
	for (size_t i = 0; i < sizeof(trial->pixels); i++)
		trial->pixels[i] = random_below(256);
}

/* The caller releases @scaler. */
static void scale(struct scaler *scaler, struct picture *picture, const struct trial *trial)
{
	scaler_plan(scaler, picture, trial->width, trial->height, &trial->preprocess);
	assert_true(picture_fits(picture, &trial->preprocess));
	ok(scaler_start(scaler, (struct shrunk_axis){ .size = trial->width, .factor = 1 },
			(struct shrunk_axis){ .size = trial->height, .factor = 1 }, &err));
	for (int y = scaler->top; y < scaler->bottom; y++)
		scaler_push(scaler, y,
			    trial->pixels + PIXEL_BYTES * (y * trial->width + scaler->left),
			    scaler->left);
	scaler_finish(scaler, picture);
}

static void to_input(float input[INPUT_FLOATS], const struct trial *trial, int orientation)
{
	uint8_t pixels[INPUT_BYTES];
	struct picture picture = { .pixels = pixels, .orientation = orientation };
	struct scaler scaler;

	scale(&scaler, &picture, trial);
	memset(input, 0, INPUT_FLOATS * sizeof(*input));
	picture_to_input(input, &picture, &trial->preprocess);
	scaler_release(&scaler);
}

static void the_fast_resize_equals_the_reference(void **state)
{
	static struct trial trial;

	for (int seed = 0; seed < TRIALS; seed++) {
		uint8_t got[INPUT_BYTES], expected[INPUT_BYTES];
		struct picture picture = { .pixels = got, .orientation = 1 + seed % 8 };
		struct scaler scaler;

		make_trial(&trial, seed);
		scale(&scaler, &picture, &trial);
		reference_resize(expected, trial.pixels, &scaler.x, &scaler.y);
		assert_memory_equal(got, expected, PIXEL_BYTES * picture.width * picture.height);
		scaler_release(&scaler);
	}
}

static void a_plain_colour_stays_that_colour_and_fills_the_input(void **state)
{
	static struct trial trial;
	float input[INPUT_FLOATS];

	for (int seed = 0; seed < TRIALS; seed++) {
		int level = 1 + seed * 7 % 255;

		make_trial(&trial, seed);
		memset(trial.pixels, level, sizeof(trial.pixels));
		to_input(input, &trial, 1 + seed % 8);
		for (int i = 0; i < 3 * trial.preprocess.width * trial.preprocess.height; i++)
			assert_true(input[i] == (float)level / 255 ||
				    (!input[i] && trial.preprocess.fit == FIT_PAD));
	}
}

/* Store an upright picture as EXIF defines it: by where its first row and first column belong. */
static void store_turned(struct trial *stored, const struct trial *upright, int orientation)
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
	static struct trial upright, stored;

	for (int seed = 0; seed < TRIALS; seed++) {
		make_trial(&upright, seed);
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
