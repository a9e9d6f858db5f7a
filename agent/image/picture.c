// SPDX-License-Identifier: MIT
#include "image/picture.h"

#include <sys/mman.h>

#include "base/text.h"
#include "kernels/resample.h"

bool picture_fits(const struct picture *picture, const struct preprocess *preprocess)
{
	bool transposed = orientation_transposes(picture->orientation);

	return picture->width > 0 && picture->height > 0 &&
		picture->width <= (transposed ? preprocess->height : preprocess->width) &&
		picture->height <= (transposed ? preprocess->width : preprocess->height);
}

struct upright picture_upright(const struct picture *picture)
{
	ptrdiff_t next_column = PIXEL_BYTES, next_row = next_column * picture->width;
	const uint8_t *corner = picture->pixels;

	if (orientation_reverses_columns(picture->orientation)) {
		corner += (picture->width - 1) * next_column;
		next_column = -next_column;
	}
	if (orientation_reverses_rows(picture->orientation)) {
		corner += (picture->height - 1) * next_row;
		next_row = -next_row;
	}
	if (orientation_transposes(picture->orientation))
		return (struct upright){ .corner = corner,
					 .width = picture->height,
					 .height = picture->width,
					 .right = next_row,
					 .down = next_column };
	return (struct upright){ .corner = corner,
				 .width = picture->width,
				 .height = picture->height,
				 .right = next_column,
				 .down = next_row };
}

void picture_to_input(float *input, const struct picture *picture,
		      const struct preprocess *preprocess)
{
	struct upright upright = picture_upright(picture);
	ptrdiff_t width = upright.width, height = upright.height;
	ptrdiff_t top = (preprocess->height - height) / 2, left = (preprocess->width - width) / 2;
	float levels[3][256];

	for (int c = 0; c < 3; c++)
		for (int level = 0; level < 256; level++)
			levels[c][level] = ((float)level / 255 - preprocess->mean[c]) /
				preprocess->deviation[c];
	/* Zero is the mean colour. */
	if (width < preprocess->width || height < preprocess->height)
		memset(input, 0, sizeof(*input) * 3 * preprocess->width * preprocess->height);
	for (ptrdiff_t y = 0; y < height; y++) {
		float *out = input + 3 * ((top + y) * preprocess->width + left);

		for (ptrdiff_t x = 0; x < width; x++) {
			const uint8_t *pixel =
				upright.corner + x * upright.right + y * upright.down;

			for (int c = 0; c < 3; c++)
				*out++ = levels[c][pixel[c]];
		}
	}
}

int picture_check_pixels(const struct decode_settings *settings, uint64_t width, uint64_t height,
			 struct error *err)
{
	if (width * height <= settings->pixel_limit)
		return 0;
	if (settings->pixel_limit % 1000000)
		return error_set(err, ERROR_TOO_MANY_PIXELS,
				 "%s pixels is over the limit of %s (see --max-pixels)",
				 text_number(width * height), text_number(settings->pixel_limit));
	return error_set(err, ERROR_TOO_MANY_PIXELS,
			 "%s megapixels is over the limit of %s (see --max-pixels)",
			 text_number(DIV_ROUND_UP(width * height, 1000000)),
			 text_number(settings->pixel_limit / 1000000));
}

bool picture_used_its_time(const struct decode_settings *settings, double cpu_seconds)
{
	return cpu_seconds >= settings->seconds_limit / 2.0;
}

/* The pages are never touched, so only the limits and the kernel's accounting are asked. */
bool picture_memory_is_short(void)
{
	size_t size = DECODE_MEMORY_LIMIT / 2;
	void *probe = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (probe == MAP_FAILED)
		return true;
	munmap(probe, size);
	return false;
}
