// SPDX-License-Identifier: MIT
#include "image/thumbnail.h"

#include <stdlib.h>

#include "image/jpeg_encoder.h"
#include "kernels/resample.h"

#define QUALITY 85

static struct decoder *borrow_decoder(struct thumbnailer *thumbnailer, int side)
{
	struct decode_settings settings = thumbnailer->limits;
	struct decoder *decoder = NULL;

	pthread_mutex_lock(&thumbnailer->lock);
	for (size_t i = 0; !decoder && i < ARRAY_SIZE(thumbnailer->idle); i++) {
		if (thumbnailer->idle[i].side == side) {
			decoder = thumbnailer->idle[i].decoder;
			thumbnailer->idle[i].decoder = NULL;
			thumbnailer->next = i;
		}
	}
	pthread_mutex_unlock(&thumbnailer->lock);
	settings.preprocess = (struct preprocess){ .width = side,
						   .height = side,
						   .resize_width = side,
						   .resize_height = side,
						   .fit = FIT_PAD,
						   .interpolation = INTERPOLATION_BICUBIC };
	return decoder ?: decoder_create(&settings);
}

static void return_decoder(struct thumbnailer *thumbnailer, struct decoder *decoder, int side)
{
	size_t room = ARRAY_SIZE(thumbnailer->idle), at;
	struct decoder *old;

	pthread_mutex_lock(&thumbnailer->lock);
	at = thumbnailer->next;
	for (size_t tried = 0; tried < room && thumbnailer->idle[at].decoder; tried++)
		at = (at + 1) % room;
	old = thumbnailer->idle[at].decoder;
	thumbnailer->idle[at].decoder = decoder;
	thumbnailer->idle[at].side = side;
	thumbnailer->next = (at + 1) % room;
	pthread_mutex_unlock(&thumbnailer->lock);
	decoder_destroy(old);
}

void thumbnailer_release(struct thumbnailer *thumbnailer)
{
	for (size_t i = 0; i < ARRAY_SIZE(thumbnailer->idle); i++)
		decoder_destroy(thumbnailer->idle[i].decoder);
}

static void write_rows(struct jpeg_compress_struct *jpeg, void *context)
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

int thumbnail_make(struct thumbnailer *thumbnailer, struct bytes *out, struct slice photo, int side,
		   struct error *err)
{
	struct picture picture = { .pixels = malloc((size_t)PIXEL_BYTES * side * side) };
	struct decoder *decoder = borrow_decoder(thumbnailer, side);
	int ret;

	if (picture.pixels && decoder)
		ret = decoder_make_picture(decoder, &picture, (struct decodable){ .bytes = photo },
					   err);
	else
		ret = error_memory(err);

	return_decoder(thumbnailer, decoder, side);
	if (!ret) {
		struct upright upright = picture_upright(&picture);

		ret = encoder_run(out, upright.width, upright.height, write_rows, &upright, err);
	}
	free(picture.pixels);
	return ret;
}
