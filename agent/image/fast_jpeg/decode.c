// SPDX-License-Identifier: MIT
#include "image/fast_jpeg/decode.h"

#include "image/fast_jpeg/frame.h"

static bool is_usual(const struct jpeg_decompress_struct *jpeg)
{
	if (jpeg->arith_code || jpeg->data_precision != 8 ||
	    (jpeg->jpeg_color_space != JCS_YCbCr && jpeg->jpeg_color_space != JCS_GRAYSCALE))
		return false;
	for (int i = 0; i < jpeg->num_components; i++) {
		const jpeg_component_info *component = &jpeg->comp_info[i];

		if (MAX(component->h_samp_factor, component->v_samp_factor) > (i ? 1 : 2) ||
		    component->quant_tbl_no >= NUM_QUANT_TBLS ||
		    !jpeg->quant_tbl_ptrs[component->quant_tbl_no])
			return false;
		for (int other = 0; other < i; other++)
			if (jpeg->comp_info[other].component_id == component->component_id)
				return false;
	}
	return true;
}

/* A grey picture's MCU is one block whatever its header says, and its chroma stays at zero. */
static void lay_out(struct frame *frame)
{
	const struct jpeg_decompress_struct *jpeg = frame->jpeg;
	const struct fast_jpeg_request *request = frame->request;
	int across = jpeg->num_components > 1 ? jpeg->max_h_samp_factor : 1;
	int down = jpeg->num_components > 1 ? jpeg->max_v_samp_factor : 1;

	frame->plane_count = jpeg->num_components;
	frame->columns = DIV_ROUND_UP((int)jpeg->image_width, DCTSIZE * across);
	frame->rows = DIV_ROUND_UP((int)jpeg->image_height, DCTSIZE * down);
	frame->left = request->left / across;
	frame->right = DIV_ROUND_UP(request->right, across);
	frame->top = request->top / down;
	frame->bottom = DIV_ROUND_UP(request->bottom, down);
	for (int i = 0; i < FRAME_PLANES; i++) {
		struct plane *plane = &frame->planes[i];

		plane->across = i ? 1 : across;
		plane->down = i ? 1 : down;
		plane->width = (size_t)frame->columns * plane->across;
	}
	for (int i = 0; i < frame->plane_count; i++) {
		const JQUANT_TBL *table = jpeg->quant_tbl_ptrs[jpeg->comp_info[i].quant_tbl_no];

		frame->planes[i].dc_step = table->quantval[0];
		cpu_jpeg_plan_terms(frame->planes[i].terms, table->quantval);
	}
}

bool fast_jpeg_decode(const struct jpeg_decompress_struct *jpeg,
		      const struct fast_jpeg_request *request)
{
	struct frame frame = { .jpeg = jpeg, .request = request };
	bool done;

	if (!is_usual(jpeg))
		return false;
	lay_out(&frame);
	done = jpeg->progressive_mode ? progressive_decode(&frame) : baseline_decode(&frame);
	frame_release(&frame);
	return done;
}
