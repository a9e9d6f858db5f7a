// SPDX-License-Identifier: MIT
#include "image/decoder.h"

#include <stdlib.h>

#include "base/clock.h"
#include "image/compact_copy.h"
#include "image/format.h"
#include "image/helper_client.h"
#include "image/jpeg.h"
#include "kernels/resample.h"

struct decoder {
	struct decode_settings settings;
	struct colour_converter colour;
	struct helper helper;
	uint8_t pixels[];
};

struct decoder *decoder_create(const struct decode_settings *settings)
{
	size_t size = PIXEL_BYTES * settings->preprocess.width * settings->preprocess.height;
	struct decoder *decoder = calloc(1, sizeof(*decoder) + size);

	if (decoder)
		decoder->settings = *settings;
	return decoder;
}

void decoder_destroy(struct decoder *decoder)
{
	if (!decoder)
		return;
	helper_stop(&decoder->helper);
	colour_converter_release(&decoder->colour);
	free(decoder);
}

static int decode(struct decoder *decoder, struct picture *picture,
		  const struct decode_settings *settings, struct slice photo, struct error *err)
{
	enum image_format format = format_sniff(photo.data, photo.size);
	double start;
	int ret;

	if (!photo.size)
		return error_set(err, ERROR_UNDECODABLE, "empty file");
	if (format == FORMAT_NONE)
		return error_set(err, ERROR_UNDECODABLE, "not a picture in any known format");
	if (format >= FORMAT_BMP)
		return error_set(err, ERROR_UNDECODABLE, "the %s format is not supported",
				 format_name(format));

	if (format != FORMAT_JPEG)
		return helper_decode(&decoder->helper, picture, photo.data, photo.size, settings,
				     err);
	start = clock_read(CLOCK_THREAD_CPUTIME_ID);
	ret = jpeg_decode(picture, photo.data, photo.size, settings, &decoder->colour, err);
	if (ret == -ETIME &&
	    picture_used_its_time(settings, clock_read(CLOCK_THREAD_CPUTIME_ID) - start))
		return ERROR_UNDECODABLE;
	return ret;
}

int decoder_frame(struct decoder *decoder, struct picture *picture,
		  const struct copy_design *design, struct slice photo, struct error *err)
{
	struct decode_settings settings = decoder->settings;

	settings.preprocess = copy_framing(design);
	*picture =
		(struct picture){ .pixels = malloc(PIXEL_BYTES * COPY_ASPECT_LIMIT * design->side *
						   COPY_ASPECT_LIMIT * design->side) };
	if (!picture->pixels)
		return error_memory(err);
	return decode(decoder, picture, &settings, photo, err);
}

int decoder_make_copy(struct decoder *decoder, struct bytes *out, struct photo_facts *facts,
		      const struct copy_design *design, struct slice photo, struct error *err)
{
	struct picture picture;
	int ret = decoder_frame(decoder, &picture, design, photo, err);

	if (!ret)
		ret = copy_encode(out, &picture, design, NULL, err);
	if (!ret)
		*facts = picture.facts;
	free(picture.pixels);
	return ret;
}

/* The user's pixel limit is for originals. A tiny photo's copy may be larger than the photo. */
static int decode_copy(struct decoder *decoder, struct picture *picture, struct slice copy,
		       struct error *err)
{
	struct decode_settings settings = decoder->settings;

	settings.pixel_limit = (uint64_t)COPY_ASPECT_LIMIT * COPY_SIDE_MOST * COPY_SIDE_MOST;
	return jpeg_decode(picture, copy.data, copy.size, &settings, &decoder->colour, err);
}

int decoder_make_picture(struct decoder *decoder, struct picture *picture, struct decodable photo,
			 struct error *err)
{
	const struct copy_design *design = photo.design ?: &decoder->settings.preprocess.copies;
	struct photo_facts facts = { 0 };
	struct bytes copy = { 0 };
	int ret;

	if (photo.is_copy)
		return decode_copy(decoder, picture, photo.bytes, err);
	if (!design->side)
		return decode(decoder, picture, &decoder->settings, photo.bytes, err);
	ret = decoder_make_copy(decoder, &copy, &facts, design, photo.bytes, err);
	if (!ret)
		ret = decode_copy(decoder, picture, bytes_slice(&copy), err);
	picture->facts = facts;
	bytes_release(&copy);
	return ret;
}

int decoder_decode(struct decoder *decoder, float *input, struct photo_facts *facts,
		   struct decodable photo, struct error *err)
{
	struct picture picture = { .pixels = decoder->pixels };
	int ret = decoder_make_picture(decoder, &picture, photo, err);

	if (ret)
		return ret;
	picture_to_input(input, &picture, &decoder->settings.preprocess);
	if (!photo.is_copy)
		*facts = picture.facts;
	return 0;
}
