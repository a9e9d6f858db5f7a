// SPDX-License-Identifier: MIT
#include "image/thumbnail.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/resample.h"

#include <jpeglib.h>

#define QUALITY 85

/* libjpeg leaves by longjmp(), so whatever has to be freed afterwards lives in here. */
struct encoding {
	struct jpeg_compress_struct jpeg;
	struct jpeg_error_mgr errors;
	jmp_buf escape;
	FILE *stream;
	uint8_t row[THUMBNAIL_MOST * PIXEL_BYTES];
};

static struct decoder *borrow_decoder(struct darkroom *darkroom, int side)
{
	struct decode_settings settings = darkroom->limits;
	struct decoder *decoder = NULL;

	pthread_mutex_lock(&darkroom->lock);
	for (size_t i = 0; !decoder && i < ARRAY_SIZE(darkroom->idle); i++) {
		if (darkroom->idle[i].side == side) {
			decoder = darkroom->idle[i].decoder;
			darkroom->idle[i].decoder = NULL;
			darkroom->next = i;
		}
	}
	pthread_mutex_unlock(&darkroom->lock);
	settings.preprocess =
		(struct preprocess){ side, side, side, side, FIT_PAD, INTERPOLATION_BICUBIC };
	return decoder ?: decoder_create(&settings);
}

static void return_decoder(struct darkroom *darkroom, struct decoder *decoder, int side)
{
	size_t room = ARRAY_SIZE(darkroom->idle), at;
	struct decoder *old;

	pthread_mutex_lock(&darkroom->lock);
	at = darkroom->next;
	for (size_t tried = 0; tried < room && darkroom->idle[at].decoder; tried++)
		at = (at + 1) % room;
	old = darkroom->idle[at].decoder;
	darkroom->idle[at].decoder = decoder;
	darkroom->idle[at].side = side;
	darkroom->next = (at + 1) % room;
	pthread_mutex_unlock(&darkroom->lock);
	decoder_destroy(old);
}

void darkroom_release(struct darkroom *darkroom)
{
	for (size_t i = 0; i < ARRAY_SIZE(darkroom->idle); i++)
		decoder_destroy(darkroom->idle[i].decoder);
}

static void on_error(j_common_ptr jpeg)
{
	longjmp(container_of(jpeg->err, struct encoding, errors)->escape, 1);
}

/* Only memory can run out. */
static bool compress(struct encoding *encoding, const struct picture *picture)
{
	struct jpeg_compress_struct *jpeg = &encoding->jpeg;
	struct upright upright = picture_upright(picture);
	uint8_t *row = encoding->row;

	jpeg->err = jpeg_std_error(&encoding->errors);
	encoding->errors.error_exit = on_error;
	if (setjmp(encoding->escape))
		return false;

	jpeg_create_compress(jpeg);
	jpeg_stdio_dest(jpeg, encoding->stream);
	jpeg->image_width = upright.width;
	jpeg->image_height = upright.height;
	jpeg->input_components = PIXEL_BYTES;
	jpeg->in_color_space = JCS_EXT_RGBX;
	jpeg_set_defaults(jpeg);
	jpeg_set_quality(jpeg, QUALITY, true);
	jpeg_start_compress(jpeg, true);
	for (ptrdiff_t y = 0; y < upright.height; y++) {
		for (ptrdiff_t x = 0; x < upright.width; x++)
			memcpy(row + x * PIXEL_BYTES,
			       upright.corner + x * upright.right + y * upright.down, PIXEL_BYTES);
		jpeg_write_scanlines(jpeg, &row, 1);
	}
	jpeg_finish_compress(jpeg);
	return true;
}

static int encode(struct bytes *out, const struct picture *picture, struct error *err)
{
	char *data = NULL;
	size_t size = 0;
	struct encoding encoding = { .stream = open_memstream(&data, &size) };
	bool done = encoding.stream && compress(&encoding, picture);

	jpeg_destroy_compress(&encoding.jpeg);
	if (encoding.stream && fclose(encoding.stream))
		done = false;
	if (done)
		bytes_add(out, data, size);
	free(data);
	return done && !out->failed ? 0 : error_memory(err);
}

int thumbnail_make(struct darkroom *darkroom, struct bytes *out, struct slice photo, int side,
		   struct error *err)
{
	struct picture picture = { .pixels = malloc((size_t)PIXEL_BYTES * side * side) };
	struct decoder *decoder = borrow_decoder(darkroom, side);
	int ret = picture.pixels && decoder ?
		decoder_make_picture(decoder, &picture, photo.data, photo.size, err) :
		error_memory(err);

	return_decoder(darkroom, decoder, side);
	ret = ret ?: encode(out, &picture, err);
	free(picture.pixels);
	return ret;
}
