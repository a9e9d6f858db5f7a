// SPDX-License-Identifier: MIT
#include "image/decoder.h"

#include <stdlib.h>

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

int decoder_make_picture(struct decoder *decoder, struct picture *picture, const uint8_t *data,
			 size_t size, struct error *err)
{
	enum image_format format = format_sniff(data, size);

	if (!size)
		return error_set(err, ERROR_UNDECODABLE, "empty file");
	if (format == FORMAT_NONE)
		return error_set(err, ERROR_UNDECODABLE, "not a picture in any known format");
	if (format >= FORMAT_BMP)
		return error_set(err, ERROR_UNDECODABLE, "the %s format is not supported",
				 format_name(format));

	if (format == FORMAT_JPEG)
		return jpeg_decode(picture, data, size, &decoder->settings, &decoder->colour, err);
	return helper_decode(&decoder->helper, picture, data, size, &decoder->settings, err);
}

int decoder_decode(struct decoder *decoder, float *input, struct photo_facts *facts,
		   const uint8_t *data, size_t size, struct error *err)
{
	struct picture picture = { .pixels = decoder->pixels };
	int ret = decoder_make_picture(decoder, &picture, data, size, err);

	if (ret)
		return ret;
	picture_to_input(input, &picture, &decoder->settings.preprocess);
	*facts = picture.facts;
	return 0;
}
