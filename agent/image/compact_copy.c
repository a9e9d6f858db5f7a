// SPDX-License-Identifier: MIT
/* We quantise the DCT coefficients ourselves, since libjpeg can only round to the nearest. */
#include "image/compact_copy.h"

#include <math.h>
#include <stdlib.h>

#include "image/jpeg_encoder.h"
#include "image/trellis_quantiser.h"

#define COMPONENTS 3

/* The contrast at which a design's steps are used unchanged. */
#define USUAL_CONTRAST 8.0

struct copying {
	struct upright upright;
	struct copy_design design; /* with this picture's steps */
	struct copy_losses *losses;
	float dct_basis[BLOCK_SIDE][BLOCK_SIDE]; /* by position and frequency */
};

/* JFIF's Y, Cb and Cr, of red, green, blue and 1; each lies around zero. */
static const float ycbcr_weights[COMPONENTS][4] = {
	{ 0.299f, 0.587f, 0.114f, -128 },
	{ -0.168736f, -0.331264f, 0.5f, 0 },
	{ 0.5f, -0.418688f, -0.081312f, 0 },
};

struct preprocess copy_framing(const struct copy_design *design)
{
	int side = design->side, longest = COPY_ASPECT_LIMIT * side;

	return (struct preprocess){ .width = longest,
				    .height = longest,
				    .resize_width = side,
				    .resize_height = side,
				    .fit = FIT_CROP,
				    .interpolation = design->interpolation };
}

/* The mean of @shrink by @shrink pixels. Past the picture's edge, its last ones repeat. */
static float sample(const struct upright *upright, const float weights[4], ptrdiff_t x, ptrdiff_t y,
		    int shrink)
{
	int sums[3] = { 0 };

	for (ptrdiff_t row = y * shrink; row < (y + 1) * shrink; row++) {
		for (ptrdiff_t column = x * shrink; column < (x + 1) * shrink; column++) {
			const uint8_t *pixel = upright->corner +
				MIN(column, upright->width - 1) * upright->right +
				MIN(row, upright->height - 1) * upright->down;

			for (int c = 0; c < 3; c++)
				sums[c] += pixel[c];
		}
	}
	return (weights[0] * (float)sums[0] + weights[1] * (float)sums[1] +
		weights[2] * (float)sums[2]) /
		(float)(shrink * shrink) +
		weights[3];
}

static void transform_block(const struct copying *copying, float frequencies[FREQUENCY_COUNT],
			    int component, ptrdiff_t left, ptrdiff_t top)
{
	int shrink = component ? copying->design.chroma_shrink : 1;

	memset(frequencies, 0, sizeof(*frequencies) * FREQUENCY_COUNT);
	for (int y = 0; y < BLOCK_SIDE; y++) {
		float row[BLOCK_SIDE] = { 0 };

		for (int x = 0; x < BLOCK_SIDE; x++) {
			float value = sample(&copying->upright, ycbcr_weights[component], left + x,
					     top + y, shrink);

			for (int u = 0; u < BLOCK_SIDE; u++)
				row[u] += value * copying->dct_basis[x][u];
		}
		for (int v = 0; v < BLOCK_SIDE; v++)
			for (int u = 0; u < BLOCK_SIDE; u++)
				frequencies[v * BLOCK_SIDE + u] +=
					row[u] * copying->dct_basis[y][v];
	}
}

/* Whether the square of @size pixels from @left and @top lies wholly outside the window. */
static bool is_in_margin(const struct copying *copying, ptrdiff_t left, ptrdiff_t top,
			 ptrdiff_t size)
{
	const struct upright *upright = &copying->upright;
	ptrdiff_t window =
		DIV_ROUND_UP(MIN(upright->width, upright->height) * copying->design.window, 256);

	return window &&
		(labs(2 * left + size - upright->width) >= window + size ||
		 labs(2 * top + size - upright->height) >= window + size);
}

/* A picture's contrast is the harmonic mean of its blocks', since flat blocks show errors most. */
static void adapt_steps(struct copying *copying)
{
	struct copy_design *design = &copying->design;
	double count = 0, sum = 0, factor;
	float frequencies[FREQUENCY_COUNT];

	for (ptrdiff_t top = 0; top < copying->upright.height; top += BLOCK_SIDE) {
		for (ptrdiff_t left = 0; left < copying->upright.width; left += BLOCK_SIDE) {
			if (is_in_margin(copying, left, top, BLOCK_SIDE))
				continue;
			transform_block(copying, frequencies, 0, left, top);
			sum += 1 / quantiser_activity(frequencies);
			count++;
		}
	}
	factor = pow(count / sum / USUAL_CONTRAST, design->adaptation / 16.0);
	for (int table = 0; table < TABLE_COUNT; table++)
		for (uint8_t *step = design->steps[table];
		     step < design->steps[table] + FREQUENCY_COUNT; step++)
			*step = *step ? (uint8_t)lround(fmin(fmax(*step * factor, 1), UINT8_MAX)) :
					0;
}

static void fill_component(struct jpeg_compress_struct *jpeg, const struct copying *copying,
			   int component, jvirt_barray_ptr blocks)
{
	enum copy_table table = component ? TABLE_CHROMA : TABLE_LUMA;
	const jpeg_component_info *info = &jpeg->comp_info[component];
	const JHUFF_TBL *codes = jpeg->ac_huff_tbl_ptrs[table];
	double share = (component ? 0.5 : 1) / info->width_in_blocks / info->height_in_blocks;
	ptrdiff_t size = (ptrdiff_t)BLOCK_SIDE * (component ? copying->design.chroma_shrink : 1);
	const uint8_t *steps = copying->design.steps[table];
	float frequencies[FREQUENCY_COUNT];
	struct quantiser quantiser;

	quantiser_init(&quantiser, &copying->design, table, codes->bits, codes->huffval);
	for (ptrdiff_t y = 0; y < info->height_in_blocks; y++) {
		JBLOCKROW row =
			*jpeg->mem->access_virt_barray((j_common_ptr)jpeg, blocks, y, 1, TRUE);

		for (ptrdiff_t x = 0; x < info->width_in_blocks; x++) {
			transform_block(copying, frequencies, component, x * BLOCK_SIDE,
					y * BLOCK_SIDE);
			quantiser_run(&quantiser, row[x], frequencies,
				      is_in_margin(copying, x * size, y * size, size));
			for (int i = 0; copying->losses && i < FREQUENCY_COUNT; i++) {
				double error = (double)frequencies[i] - row[x][i] * steps[i];

				copying->losses->errors[table][i] += share * error * error;
			}
		}
	}
}

static void write_coefficients(struct jpeg_compress_struct *jpeg, void *context)
{
	const struct copying *copying = context;
	const struct copy_design *design = &copying->design;
	JDIMENSION shrink = design->chroma_shrink, unit = BLOCK_SIDE * shrink;
	jvirt_barray_ptr *blocks = jpeg->mem->alloc_small((j_common_ptr)jpeg, JPOOL_IMAGE,
							  COMPONENTS * sizeof(jvirt_barray_ptr));

	for (int table = 0; table < TABLE_COUNT; table++)
		for (int i = 0; i < FREQUENCY_COUNT; i++)
			jpeg->quant_tbl_ptrs[table]->quantval[i] =
				design->steps[table][i] ?: UINT8_MAX;
	jpeg->optimize_coding = TRUE;
	for (int c = 0; c < COMPONENTS; c++) {
		JDIMENSION factor = c ? 1 : shrink;

		jpeg->comp_info[c].h_samp_factor = (int)factor;
		jpeg->comp_info[c].v_samp_factor = (int)factor;
		blocks[c] = jpeg->mem->request_virt_barray(
			(j_common_ptr)jpeg, JPOOL_IMAGE, TRUE,
			DIV_ROUND_UP(jpeg->image_width, unit) * factor,
			DIV_ROUND_UP(jpeg->image_height, unit) * factor, factor);
	}
	/* This only sets the arrays up: they are read when the compression is finished. */
	jpeg_write_coefficients(jpeg, blocks);
	for (int c = 0; c < COMPONENTS; c++)
		fill_component(jpeg, copying, c, blocks[c]);
}

int copy_encode(struct bytes *out, const struct picture *picture, const struct copy_design *design,
		struct copy_losses *losses, struct error *err)
{
	struct copying copying = { .upright = picture_upright(picture),
				   .design = *design,
				   .losses = losses };

	for (int x = 0; x < BLOCK_SIDE; x++)
		for (int u = 0; u < BLOCK_SIDE; u++)
			copying.dct_basis[x][u] =
				(float)(cos((2 * x + 1) * u * M_PI / (2 * BLOCK_SIDE)) *
					(u ? 0.5 : M_SQRT1_2 / 2));
	if (design->adaptation)
		adapt_steps(&copying);
	if (losses)
		*losses = (struct copy_losses){ 0 };
	return encoder_run(out, copying.upright.width, copying.upright.height, write_coefficients,
			   &copying, err);
}

struct table_request {
	struct copy_design *design;
	int quality;
};

/* libjpeg has the standard's tables, but shows them only while it compresses something. */
static void read_tables(struct jpeg_compress_struct *jpeg, void *context)
{
	const struct table_request *table_request = context;

	jpeg_set_quality(jpeg, table_request->quality, TRUE);
	for (int table = 0; table < TABLE_COUNT; table++)
		for (int i = 0; i < FREQUENCY_COUNT; i++)
			table_request->design->steps[table][i] =
				jpeg->quant_tbl_ptrs[table]->quantval[i];
	jpeg_start_compress(jpeg, TRUE);
	jpeg_write_scanlines(jpeg, &(JSAMPROW){ (JSAMPLE[4]){ 0 } }, 1);
}

int copy_design_ordinary(struct copy_design *design, int quality, struct error *err)
{
	struct bytes dot = { 0 };
	int ret;

	*design = (struct copy_design){ .side = design->side,
					.interpolation = design->interpolation,
					.chroma_shrink = design->chroma_shrink };
	ret = encoder_run(&dot, 1, 1, read_tables,
			  &(struct table_request){ .design = design, .quality = quality }, err);
	bytes_release(&dot);
	return ret;
}
