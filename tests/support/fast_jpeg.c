// SPDX-License-Identifier: MIT
/*
 * Our JPEG decoder beside libjpeg-turbo, at 1/8 scale. Each command writes a line for each photo.
 *
 *   fast_jpeg compare PHOTO...   the largest difference in levels, or "declined": for the whole
 *                                picture, and for some parts of it
 *   fast_jpeg late PHOTO...      the same, with a deadline that has passed
 *   fast_jpeg time PHOTO...      the least milliseconds of libjpeg-turbo's decoding alone, and of
 *                                ours with resizing to 224 pixels: squashed, then cropped
 */

#include "base/clock.h"
#include "base/file.h"
#include "image/jpeg.h"
#include "tests/support/jpeg_comparison.h"

#define SIDE 224
#define RESIZED 256
#define RUNS 15

/* Left, right, top and bottom, in sevenths. */
static const int parts[][4] = { { 0, 7, 0, 7 }, { 1, 6, 1, 6 }, { 0, 3, 0, 2 }, { 4, 7, 5, 7 } };

static void compare(const uint8_t *data, size_t size, double deadline)
{
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		struct jpeg_comparison both;
		struct fast_jpeg_request *request = &both.request;
		bool opened = jpeg_comparison_open(&both, data, size, DEFAULT_PIXEL_LIMIT);

		request->deadline = deadline;
		request->left = request->right * parts[i][0] / 7;
		request->right = DIV_ROUND_UP(request->right * parts[i][1], 7);
		request->top = request->bottom * parts[i][2] / 7;
		request->bottom = DIV_ROUND_UP(request->bottom * parts[i][3], 7);
		if (opened && fast_jpeg_decode(&both.jpeg, request))
			printf("%d ",
			       jpeg_comparison_run_libjpeg(&both) ?
				       jpeg_comparison_difference(&both) :
				       255);
		else
			printf("declined ");
		jpeg_comparison_close(&both);
	}
}

static double time_libjpeg(const uint8_t *data, size_t size)
{
	double start = 1e3 * clock_read(CLOCK_THREAD_CPUTIME_ID);
	struct jpeg_comparison both;

	if (!jpeg_comparison_open(&both, data, size, DEFAULT_PIXEL_LIMIT) ||
	    !jpeg_comparison_run_libjpeg(&both))
		exit(1);
	jpeg_comparison_close(&both);
	return 1e3 * clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
}

static double time_ours(const uint8_t *data, size_t size, enum fit fit,
			struct colour_converter *colour)
{
	static uint8_t pixels[PIXEL_BYTES * SIDE * SIDE];
	int resized = fit == FIT_CROP ? RESIZED : SIDE;
	struct decode_settings settings = {
		.preprocess = { .width = SIDE,
				.height = SIDE,
				.resize_width = resized,
				.resize_height = resized,
				.fit = fit,
				.interpolation = INTERPOLATION_BICUBIC },
		.pixel_limit = DEFAULT_PIXEL_LIMIT,
		.seconds_limit = DECODE_SECONDS_LIMIT,
	};
	struct picture picture = { .pixels = pixels };
	double start = 1e3 * clock_read(CLOCK_THREAD_CPUTIME_ID);
	struct error err;

	if (jpeg_decode(&picture, data, size, &settings, colour, &err))
		exit(1);
	return 1e3 * clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
}

/* They take turns, so that a busy spell slows all of them. */
static void time_all(const uint8_t *data, size_t size)
{
	double theirs = INFINITY, squashed = INFINITY, cropped = INFINITY;
	struct colour_converter colour = { 0 };

	for (int run = 0; run < RUNS; run++) {
		theirs = fmin(theirs, time_libjpeg(data, size));
		squashed = fmin(squashed, time_ours(data, size, FIT_SQUASH, &colour));
		cropped = fmin(cropped, time_ours(data, size, FIT_CROP, &colour));
	}
	printf("%.3f %.3f %.3f", theirs, squashed, cropped);
	colour_converter_release(&colour);
}

int main(int argc, char **argv)
{
	for (int i = 2; i < argc; i++) {
		struct error err;
		size_t size;
		char *data;

		if (file_load(argv[i], SIZE_MAX, &data, &size, &err)) {
			fprintf(stderr, "%s\n", err.message);
			return 1;
		}
		if (!strcmp(argv[1], "time"))
			time_all((uint8_t *)data, size);
		else
			compare((uint8_t *)data, size, strcmp(argv[1], "late") ? INFINITY : 0);
		printf("\n");
		free(data);
	}
	return 0;
}
