// SPDX-License-Identifier: MIT
/* Cameras' RAW files through LibRaw: the embedded preview, or else the sensor data, roughly. */
#include <libraw/libraw.h>
#include <time.h>

#include "base/text.h"
#include "image/exif.h"
#include "image/helper/helper.h"
#include "image/jpeg.h"

static int explain_failure(int code, struct error *err)
{
	if (code == LIBRAW_UNSUFFICIENT_MEMORY)
		return -ENOMEM;
	if (code == LIBRAW_TOO_BIG)
		return ERROR_OVER_MEMORY_LIMIT;
	return error_set(err, ERROR_UNDECODABLE, "cannot decode this RAW file: %s",
			 libraw_strerror(code));
}

/* LibRaw's flip has a bit each for reversing columns, reversing rows and transposing. */
static int orientation_from_flip(int flip)
{
	static const int orientations[] = { 1, 2, 4, 3, 5, 8, 6, 7 };

	return orientations[flip & 7];
}

static int use_preview(struct task *task, libraw_data_t *raw, struct error *err)
{
	const libraw_thumbnail_t *preview = &raw->thumbnail;
	int code = libraw_unpack_thumb(raw);

	if (code)
		return explain_failure(code, err);
	task->picture.orientation = orientation_from_flip(raw->sizes.flip);
	if (preview->tformat == LIBRAW_THUMBNAIL_JPEG)
		return jpeg_decode(&task->picture, (const uint8_t *)preview->thumb,
				   preview->tlength, task->settings, task->colour, err);
	if (preview->tformat == LIBRAW_THUMBNAIL_BITMAP && preview->twidth && preview->theight)
		return libvips_scale_bitmap(task, preview->thumb, preview->tlength, preview->twidth,
					    preview->theight, preview->tcolors == 1 ? 1 : 3, err);
	return explain_failure(LIBRAW_UNSUPPORTED_THUMBNAIL, err);
}

static int develop(struct task *task, libraw_data_t *raw, struct error *err)
{
	libraw_processed_image_t *image = NULL;
	int code, ret;

	raw->params.half_size = 1;
	raw->params.use_camera_wb = 1;
	code = libraw_unpack(raw);
	if (!code)
		code = libraw_dcraw_process(raw);
	if (!code)
		image = libraw_dcraw_make_mem_image(raw, &code);
	if (!image)
		return explain_failure(code, err);
	task->picture.orientation = 1;
	ret = libvips_scale_bitmap(task, image->data, image->data_size, image->width, image->height,
				   image->colors, err);
	libraw_dcraw_clear_mem(image);
	return ret;
}

static void read_time(struct task *task, const libraw_data_t *raw)
{
	char *taken = task->picture.facts.taken;
	struct exif exif;
	struct tm when;

	exif_parse(&exif, task->data, task->size);
	if (*exif.taken)
		text_copy_sized(taken, TAKEN_SIZE, exif.taken);
	else if (!*taken && raw->other.timestamp > 0 && localtime_r(&raw->other.timestamp, &when))
		strftime(taken, TAKEN_SIZE, "%Y-%m-%dT%H:%M:%S", &when);
}

static int decode_opened(struct task *task, libraw_data_t *raw, struct error *err)
{
	bool transposed = orientation_transposes(orientation_from_flip(raw->sizes.flip));
	int width = raw->sizes.width, height = raw->sizes.height, ret;
	struct photo_facts *facts = &task->picture.facts;
	struct error ignored;

	ret = picture_check_pixels(task->settings, width, height, err);
	if (ret)
		return ret;
	ret = use_preview(task, raw, &ignored);
	if (ret == -ENOMEM)
		return ret;
	if (ret)
		ret = develop(task, raw, err);
	else if (MIN(facts->width, facts->height) < task->settings->preprocess.width &&
		 develop(task, raw, &ignored)) /* a mere thumbnail is better than nothing */
		ret = picture_memory_is_short() ? -ENOMEM : use_preview(task, raw, err);

	facts->width = transposed ? height : width;
	facts->height = transposed ? width : height;
	read_time(task, raw);
	return ret;
}

int raw_decode(struct task *task, struct error *err)
{
	libraw_data_t *raw = libraw_init(0);
	int code, ret = -ENOTSUP;

	if (!raw)
		return -ENOMEM;
	code = libraw_open_buffer(raw, (void *)task->data, task->size);
	if (!code)
		ret = decode_opened(task, raw, err);
	else if (code == LIBRAW_UNSUFFICIENT_MEMORY)
		ret = -ENOMEM;
	else
		error_format(err, "cannot decode this RAW file: %s", libraw_strerror(code));
	libraw_close(raw);
	return ret;
}
