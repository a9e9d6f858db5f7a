// SPDX-License-Identifier: MIT
#include "image/scaler.h"

#include <stdlib.h>

#include "kernels/cpu/resize.h"

/* Take the middle @wanted of the @resized pixels, or all of them if there are fewer. */
static void plan_axis(struct resample_axis *axis, int size, int64_t resized, int wanted,
		      bool reversed, const struct preprocess *preprocess)
{
	static const enum resample_filter filters[] = {
		[INTERPOLATION_BILINEAR] = RESAMPLE_BILINEAR,
		[INTERPOLATION_BICUBIC] = RESAMPLE_BICUBIC,
		[INTERPOLATION_LANCZOS] = RESAMPLE_LANCZOS,
	};
	int64_t spare = MAX(resized - wanted, 0);
	int64_t offset = spare / 2 + (preprocess->centre_to_even && spare % 4 == 3);

	*axis = (struct resample_axis){
		.filter = filters[preprocess->interpolation],
		.scale = size / (double)resized,
		.offset = reversed ? spare - offset : offset,
		.count = (int)(resized - spare),
	};
}

void scaler_plan(struct scaler *scaler, struct picture *picture, int width, int height,
		 const struct preprocess *preprocess)
{
	bool transposed = orientation_transposes(picture->orientation);
	int64_t across = transposed ? preprocess->resize_height : preprocess->resize_width;
	int64_t down = transposed ? preprocess->resize_width : preprocess->resize_height;
	bool wider = width * down > height * across;

	if (preprocess->fit == FIT_CROP && wider)
		across = down * width / height;
	else if (preprocess->fit == FIT_CROP)
		down = across * height / width;
	else if (preprocess->fit == FIT_PAD && wider)
		down = MAX((across * height + width / 2) / width, 1);
	else if (preprocess->fit == FIT_PAD)
		across = MAX((down * width + height / 2) / height, 1);

	*scaler = (struct scaler){ 0 };
	plan_axis(&scaler->x, width, across, transposed ? preprocess->height : preprocess->width,
		  orientation_reverses_columns(picture->orientation), preprocess);
	plan_axis(&scaler->y, height, down, transposed ? preprocess->width : preprocess->height,
		  orientation_reverses_rows(picture->orientation), preprocess);
	picture->width = scaler->x.count;
	picture->height = scaler->y.count;
	picture->facts.width = transposed ? height : width;
	picture->facts.height = transposed ? width : height;
}

static bool start_axis(struct resample_axis *axis, struct shrunk_axis source, int *first, int *end)
{
	axis->source_size = source.size;
	axis->scale /= source.factor;
	axis->first = calloc(axis->count, sizeof(*axis->first));
	axis->taps = calloc(axis->count, sizeof(*axis->taps));
	axis->weights = calloc(axis->count * resample_axis_stride(axis), sizeof(*axis->weights));
	if (!axis->first || !axis->taps || !axis->weights)
		return false;
	resample_axis_fill(axis);
	*first = axis->first[0];
	*end = axis->first[axis->count - 1] + axis->taps[axis->count - 1];
	return true;
}

bool scaler_make_taps(struct scaler *scaler, struct shrunk_axis x, struct shrunk_axis y)
{
	return start_axis(&scaler->x, x, &scaler->left, &scaler->right) &&
		start_axis(&scaler->y, y, &scaler->top, &scaler->bottom);
}

int scaler_start(struct scaler *scaler, struct shrunk_axis x, struct shrunk_axis y,
		 struct error *err)
{
	if (scaler_make_taps(scaler, x, y))
		scaler->rows = calloc(scaler->bottom - scaler->top, scaler->x.count * PIXEL_BYTES);
	return scaler->rows ? 0 : error_memory(err);
}

/* Every filter then gives each pixel as it is, as for a compact copy at its model's size. */
static bool only_crops(const struct resample_axis *axis)
{
	return axis->scale == 1 && axis->offset + axis->count <= axis->source_size;
}

void scaler_push(struct scaler *scaler, int y, const uint8_t *row, int origin)
{
	size_t size = PIXEL_BYTES * scaler->x.count;
	uint8_t *out = scaler->rows + (y - scaler->top) * size;

	if (only_crops(&scaler->x))
		memcpy(out, row + (scaler->x.offset - origin) * PIXEL_BYTES, size);
	else
		cpu_resize_row(out, row, origin, &scaler->x);
}

void scaler_finish(const struct scaler *scaler, struct picture *picture)
{
	size_t size = PIXEL_BYTES * scaler->x.count;

	if (only_crops(&scaler->y))
		memcpy(picture->pixels, scaler->rows + (scaler->y.offset - scaler->top) * size,
		       size * scaler->y.count);
	else
		cpu_resize_columns(picture->pixels, scaler->rows, size, &scaler->y);
}

static void release_axis(struct resample_axis *axis)
{
	free(axis->first);
	free(axis->taps);
	free(axis->weights);
}

void scaler_release(struct scaler *scaler)
{
	release_axis(&scaler->x);
	release_axis(&scaler->y);
	free(scaler->rows);
}
