// SPDX-License-Identifier: MIT
#include "image/fast_jpeg/frame.h"

#include <stdlib.h>

#include "kernels/resample.h"

bool frame_allocate(struct frame *frame, int rows)
{
	const struct plane *luma = frame->planes;

	for (int i = 0; i < FRAME_PLANES; i++) {
		struct plane *plane = &frame->planes[i];
		size_t blocks = plane->width * plane->down * rows;
		bool has_sums = i && luma->across == 2 && luma->down == 2;

		plane->dc = calloc(blocks, sizeof(*plane->dc));
		plane->sums = has_sums ? calloc(blocks, sizeof(*plane->sums)) : NULL;
		plane->samples[0] = calloc(2, luma->width);
		if (!plane->dc || (has_sums && !plane->sums) || !plane->samples[0])
			return false;
		plane->samples[1] = plane->samples[0] + luma->width;
	}
	frame->pixels = calloc(luma->width, PIXEL_BYTES);
	return frame->pixels;
}

void frame_release(struct frame *frame)
{
	for (int i = 0; i < FRAME_PLANES; i++) {
		free(frame->planes[i].dc);
		free(frame->planes[i].sums);
		free(frame->planes[i].samples[0]);
	}
	free(frame->pixels);
}

/* At this scale libjpeg repeats chroma, and does not blend it. */
static bool make_samples(const struct frame *frame, const struct plane *plane, int stored)
{
	const struct plane *luma = frame->planes;
	size_t first = plane->width * plane->down * stored + (size_t)frame->left * plane->across;
	size_t count = (size_t)(frame->right - frame->left) * plane->across;

	if (plane->sums)
		return cpu_jpeg_blocks_to_2x2(plane->samples[0], plane->samples[1],
					      plane->dc + first, plane->dc_step,
					      plane->sums + first, count);
	for (int y = 0; y < luma->down; y++)
		cpu_jpeg_blocks_to_1x1(plane->samples[y],
				       plane->dc + first + y % plane->down * plane->width,
				       plane->dc_step, count, plane->across < luma->across);
	return true;
}

bool frame_push(const struct frame *frame, int row, int stored)
{
	const struct fast_jpeg_request *request = frame->request;
	const struct plane *planes = frame->planes;
	int skipped = request->left - frame->left * planes->across;

	for (int i = 0; i < FRAME_PLANES; i++)
		if (!make_samples(frame, &planes[i], stored))
			return false;
	for (int line = 0, y = row * planes->down; line < planes->down; line++, y++) {
		if (y < request->top || y >= request->bottom)
			continue;
		cpu_jpeg_to_rgb(frame->pixels, planes[0].samples[line] + skipped,
				planes[1].samples[line] + skipped,
				planes[2].samples[line] + skipped, request->right - request->left);
		request->push(request->context, y, frame->pixels);
	}
	return true;
}
