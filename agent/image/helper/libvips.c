// SPDX-License-Identifier: MIT
/* PNG, WebP, HEIF, GIF and TIFF through libvips, which streams rows where the format allows. */
#include <stdlib.h>
#include <vips/vips.h>

#include "base/text.h"
#include "image/exif.h"
#include "image/helper/helper.h"
#include "image/scaler.h"

/* Box averaging is cheap but crude, so at least this much shrinking is left to the real filter. */
#define FILTERED_SCALE 4

static const struct loader {
	const char *operation;
	int held_bytes; /* for each pixel, if the codec needs the whole picture in memory */
} loaders[] = {
	[FORMAT_PNG] = { .operation = "pngload_buffer" },
	[FORMAT_WEBP] = { .operation = "webpload_buffer", .held_bytes = 8 },
	[FORMAT_HEIF] = { .operation = "heifload_buffer", .held_bytes = 5 },
	[FORMAT_GIF] = { .operation = "gifload_buffer", .held_bytes = 4 },
	[FORMAT_TIFF] = { .operation = "tiffload_buffer" },
};

int libvips_start(struct error *err)
{
	if (VIPS_INIT("ndpipe-decode"))
		return error_set(err, -EINVAL, "libvips: %s", vips_error_buffer());
	vips_block_untrusted_set(TRUE);
	vips_concurrency_set(1);
	vips_cache_set_max(0);
	return 0;
}

static int explain_failure(struct error *err)
{
	const char *cause = vips_error_buffer();

	if (strstr(cause, "emory") || strstr(cause, "alloc"))
		return -ENOMEM;
	if (strstr(cause, "bad seek"))
		cause = "the file is cut short";
	return error_set(err, ERROR_UNDECODABLE, "%.*s", (int)strcspn(cause, "\n"),
			 *cause ? cause : "damaged data");
}

/* Make *@image the result of an operation on it, unless that failed. */
static bool replace_image(VipsImage **image, int failed, VipsImage *const *result)
{
	if (failed)
		return false;
	g_object_unref(*image);
	*image = *result;
	return true;
}

/* Bring any picture to 8-bit grey, RGB or CMYK, with white showing through its transparency. */
static bool convert_to_8_bit(VipsImage **image)
{
	VipsInterpretation kind = vips_image_guess_interpretation(*image);
	bool grey = kind == VIPS_INTERPRETATION_B_W || kind == VIPS_INTERPRETATION_GREY16;
	int colours = kind == VIPS_INTERPRETATION_CMYK ? 4 : grey ? 1 : 3;
	VipsArrayDouble *white;
	VipsImage *next;
	bool good = true;

	if (colours != 4)
		good = replace_image(
			image,
			vips_colourspace(*image, &next,
					 grey ? VIPS_INTERPRETATION_B_W : VIPS_INTERPRETATION_sRGB,
					 NULL),
			&next);
	if (good && (*image)->BandFmt != VIPS_FORMAT_UCHAR)
		good = replace_image(image, vips_cast_uchar(*image, &next, "shift", TRUE, NULL),
				     &next);
	if (good && (*image)->Bands > colours + 1)
		good = replace_image(
			image, vips_extract_band(*image, &next, 0, "n", colours + 1, NULL), &next);
	if (!good || (*image)->Bands <= colours)
		return good;
	white = vips_array_double_newv(1, colours == 4 ? 0.0 : 255.0);
	good = replace_image(image, vips_flatten(*image, &next, "background", white, NULL), &next);
	vips_area_unref(VIPS_AREA(white));
	return good;
}

static int feed_rows(struct scaler *scaler, VipsImage *image, struct error *err)
{
	VipsRect line = { .left = scaler->left,
			  .width = scaler->right - scaler->left,
			  .height = 1 };
	uint8_t *row = calloc(line.width, PIXEL_BYTES);
	VipsRegion *region = vips_region_new(image);
	int ret = row && region ? 0 : -ENOMEM, bands = image->Bands;

	/*
	 * Read rows outside the crop too: a streaming codec cannot skip, and they may be damaged.
	 */
	for (; !ret && line.top < image->Ysize; line.top++) {
		const uint8_t *in;

		if (vips_region_prepare(region, &line))
			ret = explain_failure(err);
		if (ret || line.top < scaler->top || line.top >= scaler->bottom)
			continue;
		in = VIPS_REGION_ADDR(region, line.left, line.top);
		for (size_t x = 0; x < (size_t)line.width; x++)
			for (int c = 0; c < (int)PIXEL_BYTES; c++)
				row[x * PIXEL_BYTES + c] = in[x * bands + MIN(c, bands - 1)];
		scaler_push(scaler, line.top, row, line.left);
	}
	if (region)
		g_object_unref(region);
	free(row);
	return ret;
}

/* Takes over the reference to @image. */
static int scale(struct task *task, VipsImage *image, struct colour_source *colour,
		 struct error *err)
{
	struct shrunk_axis x, y;
	struct scaler scaler;
	VipsImage *next;
	int ret = 0;

	scaler_plan(&scaler, &task->picture, image->Xsize, image->Ysize,
		    &task->settings->preprocess);
	x.factor = MAX((int)(scaler.x.scale / FILTERED_SCALE), 1);
	y.factor = MAX((int)(scaler.y.scale / FILTERED_SCALE), 1);
	if (!convert_to_8_bit(&image) ||
	    (x.factor > 1 &&
	     !replace_image(&image, vips_shrinkh(image, &next, x.factor, NULL), &next)) ||
	    (y.factor > 1 &&
	     !replace_image(&image, vips_shrinkv(image, &next, y.factor, NULL), &next)))
		ret = explain_failure(err);
	x.size = image->Xsize;
	y.size = image->Ysize;
	if (!ret)
		ret = scaler_start(&scaler, x, y, err);
	if (!ret)
		ret = feed_rows(&scaler, image, err);
	/* libvips can lose rows for want of memory, and still report success. */
	if (!ret && strstr(vips_error_buffer(), "out of memory"))
		ret = -ENOMEM;
	if (!ret) {
		colour->model = image->Bands == 1 ? COLOUR_GREY : COLOUR_RGB;
		if (image->Bands == 4)
			colour->model = COLOUR_CMYK;
		scaler_finish(&scaler, &task->picture);
		colour_convert(task->colour, &task->picture, colour);
	}
	scaler_release(&scaler);
	g_object_unref(image);
	return ret;
}

int libvips_scale_bitmap(struct task *task, const void *pixels, size_t size, int width, int height,
			 int channels, struct error *err)
{
	VipsImage *image;

	vips_error_clear();
	image = vips_image_new_from_memory(pixels, size, width, height, channels,
					   VIPS_FORMAT_UCHAR);
	return image ? scale(task, image, &(struct colour_source){ 0 }, err) : explain_failure(err);
}

static void read_metadata(struct task *task, VipsImage *image, enum image_format format,
			  struct colour_source *colour)
{
	const void *block = task->data;
	size_t size = format == FORMAT_TIFF ? task->size : 0;
	struct exif exif;

	if (!size && vips_image_get_typeof(image, VIPS_META_EXIF_NAME))
		vips_image_get_blob(image, VIPS_META_EXIF_NAME, &block, &size);
	exif_parse(&exif, block, size);
	text_copy(task->picture.facts.taken, exif.taken);

	/* libheif has applied the file's own rotation already, which EXIF only repeats. */
	task->picture.orientation = format == FORMAT_HEIF ?
		1 :
		MAX(exif.orientation, vips_image_get_orientation(image));
	*colour = (struct colour_source){ .adobe_rgb = exif.adobe_rgb };
	if (vips_image_get_typeof(image, VIPS_META_ICC_NAME))
		vips_image_get_blob(image, VIPS_META_ICC_NAME, &colour->profile,
				    &colour->profile_size);
}

static int check_limits(const struct task *task, VipsImage *image, enum image_format format,
			struct error *err)
{
	uint64_t held = loaders[format].held_bytes;
	int ret;

	if (vips_image_get_typeof(image, "interlaced"))
		held = MAX(held, VIPS_IMAGE_SIZEOF_PEL(image));
	ret = picture_check_pixels(task->settings, image->Xsize, image->Ysize, err);
	if (ret)
		return ret;
	if (held * image->Xsize * image->Ysize > DECODE_MEMORY_LIMIT)
		return ERROR_OVER_MEMORY_LIMIT;
	return 0;
}

static int load_and_scale(struct task *task, enum image_format format, VipsFailOn strictness,
			  struct error *err)
{
	VipsBlob *blob = vips_blob_new(NULL, task->data, task->size);
	struct colour_source colour;
	VipsImage *image;
	int ret;

	vips_error_clear();
	ret = vips_call(loaders[format].operation, blob, &image, "access", VIPS_ACCESS_SEQUENTIAL,
			"fail_on", strictness, NULL);
	vips_area_unref(VIPS_AREA(blob));
	if (ret)
		return explain_failure(err);
	ret = check_limits(task, image, format, err);
	if (!ret) {
		read_metadata(task, image, format, &colour);
		ret = scale(task, g_object_ref(image), &colour, err);
	}
	g_object_unref(image);
	return ret;
}

int libvips_decode(struct task *task, enum image_format format, struct error *err)
{
	struct error ignored;
	int ret;

	if (format >= ARRAY_SIZE(loaders) || !loaders[format].operation)
		return error_set(err, ERROR_UNDECODABLE, "the helper does not decode %s",
				 format_name(format));
	ret = load_and_scale(task, format, VIPS_FAIL_ON_ERROR, err);
	if (ret != ERROR_UNDECODABLE)
		return ret;
	ret = load_and_scale(task, format, VIPS_FAIL_ON_NONE, &ignored);
	if (ret == -ENOMEM)
		return ret;
	if (ret)
		return error_wrap(err, ERROR_UNDECODABLE, "cannot decode this %s",
				  format_name(format));
	text_copy(task->picture.facts.warning, WARNING_DAMAGED);
	return 0;
}
