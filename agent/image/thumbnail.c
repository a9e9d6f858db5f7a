// SPDX-License-Identifier: MIT
#include "image/thumbnail.h"

#include <stdlib.h>

#include "image/encoder.h"
#include "kernels/resample.h"

#define QUALITY 85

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

static void give_rows(struct jpeg_compress_struct *jpeg, void *context)
{
	const struct upright *upright = context;
	uint8_t row[THUMBNAIL_MOST * PIXEL_BYTES];

	jpeg_set_quality(jpeg, QUALITY, true);
	jpeg_start_compress(jpeg, true);
	for (ptrdiff_t y = 0; y < upright->height; y++) {
		for (ptrdiff_t x = 0; x < upright->width; x++)
			memcpy(row + x * PIXEL_BYTES,
			       upright->corner + x * upright->right + y * upright->down,
			       PIXEL_BYTES);
		jpeg_write_scanlines(jpeg, &(JSAMPROW){ row }, 1);
	}
}

static int encode(struct bytes *out, const struct picture *picture, struct error *err)
{
	struct upright upright = picture_upright(picture);

	return encoder_run(out, upright.width, upright.height, give_rows, &upright, err);
}

int thumbnail_make(struct darkroom *darkroom, struct bytes *out, struct slice photo, int side,
		   struct error *err)
{
	struct picture picture = { .pixels = malloc((size_t)PIXEL_BYTES * side * side) };
	struct decoder *decoder = borrow_decoder(darkroom, side);
	int ret = picture.pixels && decoder ?
		decoder_make_picture(decoder, &picture, (struct decodable){ photo }, err) :
		error_memory(err);

	return_decoder(darkroom, decoder, side);
	ret = ret ?: encode(out, &picture, err);
	free(picture.pixels);
	return ret;
}
