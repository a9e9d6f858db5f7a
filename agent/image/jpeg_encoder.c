// SPDX-License-Identifier: MIT
#include "image/jpeg_encoder.h"

#include <setjmp.h>
#include <stdlib.h>

#include "kernels/resample.h"

/* libjpeg leaves by longjmp(), so whatever has to be freed afterwards lives in here. */
struct encoding {
	struct jpeg_compress_struct jpeg;
	struct jpeg_error_mgr errors;
	jmp_buf escape;
	FILE *stream;
};

static void on_error(j_common_ptr jpeg)
{
	longjmp(container_of(jpeg->err, struct encoding, errors)->escape, 1);
}

static bool compress(struct encoding *encoding, size_t width, size_t height, encoder_source *source,
		     void *context)
{
	struct jpeg_compress_struct *jpeg = &encoding->jpeg;

	jpeg->err = jpeg_std_error(&encoding->errors);
	encoding->errors.error_exit = on_error;
	if (setjmp(encoding->escape))
		return false;

	jpeg_create_compress(jpeg);
	jpeg_stdio_dest(jpeg, encoding->stream);
	jpeg->image_width = width;
	jpeg->image_height = height;
	jpeg->input_components = PIXEL_BYTES;
	jpeg->in_color_space = JCS_EXT_RGBX;
	jpeg_set_defaults(jpeg);
	source(jpeg, context);
	jpeg_finish_compress(jpeg);
	return true;
}

int encoder_run(struct bytes *out, size_t width, size_t height, encoder_source *source,
		void *context, struct error *err)
{
	char *data = NULL;
	size_t size = 0;
	struct encoding encoding = { .stream = open_memstream(&data, &size) };
	bool done = encoding.stream && compress(&encoding, width, height, source, context);

	jpeg_destroy_compress(&encoding.jpeg);
	if (encoding.stream && fclose(encoding.stream))
		done = false;
	if (done)
		bytes_add(out, data, size);
	free(data);
	return done && !out->failed ? 0 : error_memory(err);
}
