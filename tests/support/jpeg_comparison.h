/* SPDX-License-Identifier: MIT */
/* A JPEG at 1/8 scale by our decoder and by libjpeg-turbo, to hold one against the other. */
#pragma once

#include <jerror.h>
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "image/fast_jpeg/decode.h"

struct jpeg_comparison {
	struct jpeg_decompress_struct jpeg;
	struct jpeg_error_mgr errors;
	jmp_buf escape;
	bool ran_out, damaged; /* in libjpeg's view */
	struct fast_jpeg_request request; /* the whole picture, until it is narrowed */
	int next_row;
	size_t stride;
	uint8_t *ours, *theirs;
};

static inline void jpeg_comparison_on_error(j_common_ptr jpeg)
{
	longjmp(container_of(jpeg->err, struct jpeg_comparison, errors)->escape, 1);
}

static inline void jpeg_comparison_on_message(j_common_ptr jpeg, int level)
{
	struct jpeg_comparison *both = container_of(jpeg->err, struct jpeg_comparison, errors);
	int code = jpeg->err->msg_code;

	both->ran_out |= code == JWRN_JPEG_EOF;
	both->damaged |=
		code == JWRN_HIT_MARKER || code == JWRN_MUST_RESYNC || code == JWRN_HUFF_BAD_CODE;
}

static inline void jpeg_comparison_on_row(void *context, int y, const uint8_t *row)
{
	struct jpeg_comparison *both = context;
	size_t left = both->request.left, right = both->request.right;

	if (y != both->request.top + both->next_row++)
		abort();
	memcpy(both->ours + y * both->stride + 4 * left, row, 4 * (right - left));
}

/* Read the header. Either way, close @both. */
static inline bool jpeg_comparison_open(struct jpeg_comparison *both, const uint8_t *data,
					size_t size, size_t pixel_limit)
{
	struct jpeg_decompress_struct *jpeg = &both->jpeg;

	*both = (struct jpeg_comparison){ 0 };
	jpeg->err = jpeg_std_error(&both->errors);
	both->errors.error_exit = jpeg_comparison_on_error;
	both->errors.emit_message = jpeg_comparison_on_message;
	if (setjmp(both->escape))
		return false;
	jpeg_create_decompress(jpeg);
	jpeg_mem_src(jpeg, data, size);
	jpeg_read_header(jpeg, TRUE);
	if (both->ran_out || (size_t)jpeg->image_width * jpeg->image_height > pixel_limit)
		return false;
	jpeg->scale_denom = DCTSIZE;
	jpeg->out_color_space = JCS_EXT_RGBX;
	jpeg_calc_output_dimensions(jpeg);
	both->request = (struct fast_jpeg_request){
		.right = (int)jpeg->output_width,
		.bottom = (int)jpeg->output_height,
		.deadline = INFINITY,
		.push = jpeg_comparison_on_row,
		.context = both,
	};
	both->stride = 4 * (size_t)jpeg->output_width;
	both->ours = calloc(jpeg->output_height, both->stride);
	both->theirs = calloc(jpeg->output_height, both->stride);
	return both->ours && both->theirs;
}

/* It comes after our decoder, which needs the header as it was read. False on an error. */
static inline bool jpeg_comparison_run_libjpeg(struct jpeg_comparison *both)
{
	struct jpeg_decompress_struct *jpeg = &both->jpeg;

	if (setjmp(both->escape))
		return false;
	jpeg_start_decompress(jpeg);
	while (jpeg->output_scanline < jpeg->output_height)
		jpeg_read_scanlines(
			jpeg, &(JSAMPROW){ both->theirs + jpeg->output_scanline * both->stride },
			1);
	return true;
}

/* The largest difference within the request, in levels. */
static inline int jpeg_comparison_difference(const struct jpeg_comparison *both)
{
	const struct fast_jpeg_request *request = &both->request;
	int largest = 0;

	for (size_t y = request->top; y < (size_t)request->bottom; y++)
		for (int x = 4 * request->left; x < 4 * request->right; x++)
			largest = MAX(largest,
				      abs(both->ours[y * both->stride + x] -
					  both->theirs[y * both->stride + x]));
	return largest;
}

static inline void jpeg_comparison_close(struct jpeg_comparison *both)
{
	jpeg_destroy_decompress(&both->jpeg);
	free(both->ours);
	free(both->theirs);
}
