// SPDX-License-Identifier: MIT
#include "image/jpeg.h"

#include <setjmp.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "image/fast_jpeg/decode.h"
#include "image/fast_jpeg/bitstream.h"
#include "image/exif.h"
#include "image/jpeg_dc_only.h"
#include "image/scaler.h"

#include <jerror.h>

/* Past this, a file of several scans keeps only its DC terms if it is shrunk by 8 anyway. */
#define WHOLE_COEFFICIENTS_LIMIT (128 * MIB)

#define TAIL_SIZE (4 * KIB)

/* Left for everything but the coefficients. */
#define WORKING_MEMORY (64 * MIB)

/* libjpeg leaves by longjmp(), so whatever has to be freed afterwards lives in here. */
struct decoding {
	struct jpeg_decompress_struct jpeg;
	struct jpeg_error_mgr errors;
	struct jpeg_progress_mgr progress;
	jmp_buf escape;

	const struct decode_settings *settings;
	struct error *err;
	int status;
	double deadline;
	bool ran_out, damaged, nothing_decoded;

	struct scaler scaler;
	uint8_t *profile, *dc_scans;
	struct colour_source colour;
};

static struct decoding *decoding_of(j_common_ptr jpeg)
{
	return container_of(jpeg->err, struct decoding, errors);
}

static void on_error(j_common_ptr jpeg)
{
	struct decoding *decoding = decoding_of(jpeg);
	char cause[JMSG_LENGTH_MAX];

	jpeg->err->format_message(jpeg, cause);
	if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
		decoding->status = error_memory(decoding->err);
	else
		decoding->status =
			error_set(decoding->err, ERROR_UNDECODABLE, "cannot decode this JPEG: %s",
				  decoding->ran_out ? "it ends before its picture starts" : cause);
	longjmp(decoding->escape, 1);
}

/* Most warnings are about harmless quirks of cameras. These few mean lost pixels. */
static void on_message(j_common_ptr jpeg, int level)
{
	struct decoding *decoding = decoding_of(jpeg);

	switch (jpeg->err->msg_code) {
	case JWRN_JPEG_EOF:
		decoding->ran_out = true;
		break;
	case JWRN_HIT_MARKER:
		if (decoding->jpeg.input_scan_number == 1 && !decoding->jpeg.input_iMCU_row &&
		    decoding->jpeg.total_iMCU_rows > 1 && decoding->ran_out)
			decoding->nothing_decoded = true;
		decoding->damaged = true;
		break;
	case JWRN_MUST_RESYNC:
	case JWRN_HUFF_BAD_CODE:
	case JWRN_ARITH_BAD_CODE:
		decoding->damaged = true;
		break;
	default:
		break;
	}
}

static void on_progress(j_common_ptr jpeg)
{
	struct decoding *decoding = decoding_of(jpeg);

	if (decoding->nothing_decoded)
		decoding->status =
			error_set(decoding->err, ERROR_UNDECODABLE,
				  "cannot decode this JPEG: it ends where its picture starts");
	else if (clock_seconds() > decoding->deadline)
		decoding->status = picture_refuse_time(decoding->settings, decoding->err);
	if (decoding->status)
		longjmp(decoding->escape, 1);
}

static void read_metadata(struct decoding *decoding, struct picture *picture)
{
	struct jpeg_decompress_struct *jpeg = &decoding->jpeg;
	struct exif exif = { .orientation = 1 };
	unsigned int profile_size = 0;

	for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
		if (marker->marker == JPEG_APP0 + 1 && marker->data_length > 6 &&
		    !memcmp(marker->data, "Exif", 4)) {
			exif_parse(&exif, marker->data, marker->data_length);
			break;
		}
	}
	if (!picture->orientation)
		picture->orientation = exif.orientation;
	text_copy(picture->facts.taken, exif.taken);

	jpeg_read_icc_profile(jpeg, &decoding->profile, &profile_size);
	decoding->colour = (struct colour_source){
		.model = jpeg->num_components == 1 ? COLOUR_GREY : COLOUR_RGB,
		.adobe_rgb = exif.adobe_rgb,
		.profile = decoding->profile,
		.profile_size = profile_size,
	};
	if (jpeg->num_components == 4)
		decoding->colour.model = COLOUR_CMYK_INVERTED;
}

/* The largest shrink that the inverse DCT does quickly, and that leaves nothing to enlarge. */
static int choose_shrink(const struct scaler *scaler)
{
	int shrink = DCTSIZE;

	while (shrink > 1 && shrink > MIN(scaler->x.scale, scaler->y.scale))
		shrink /= 2;
	return shrink;
}

/* A file of several scans is held in memory, as coefficients, until its last scan is read. */
static int bound_memory(struct decoding *decoding, const uint8_t *data, size_t size, int shrink)
{
	struct jpeg_decompress_struct *jpeg = &decoding->jpeg;
	size_t needed = 0;

	if (!jpeg_has_multiple_scans(jpeg))
		return 0;
	for (int i = 0; i < jpeg->num_components; i++)
		needed += sizeof(JBLOCK) * jpeg->comp_info[i].width_in_blocks *
			jpeg->comp_info[i].height_in_blocks;
	if (shrink == DCTSIZE && needed > WHOLE_COEFFICIENTS_LIMIT) {
		needed /= DCTSIZE2;
		if (jpeg->progressive_mode) {
			decoding->dc_scans = malloc(size);
			if (!decoding->dc_scans)
				return error_memory(decoding->err);
			size = jpeg_dc_drop_ac_scans(decoding->dc_scans, data, size);
			needed += size;
			jpeg_abort_decompress(jpeg);
			jpeg_mem_src(jpeg, decoding->dc_scans, size);
			jpeg_read_header(jpeg, TRUE);
		}
		jpeg_dc_keep_only(jpeg);
	}
	if (needed > DECODE_MEMORY_LIMIT - WORKING_MEMORY)
		return picture_refuse_memory(decoding->err);
	return 0;
}

static void read_rows(struct decoding *decoding, bool to_the_end)
{
	struct jpeg_decompress_struct *jpeg = &decoding->jpeg;
	struct scaler *scaler = &decoding->scaler;
	/* Chroma at the edge of a crop lacks a neighbour to blend with, so take a margin. */
	JDIMENSION left = MAX(scaler->left - 2, 0);
	JDIMENSION width = MIN((JDIMENSION)scaler->right + 2, jpeg->output_width) - left;
	JSAMPARRAY row;

	jpeg_start_decompress(jpeg);
	jpeg_crop_scanline(jpeg, &left, &width);
	row = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, width * PIXEL_BYTES, 1);
	if (scaler->top)
		jpeg_skip_scanlines(jpeg, scaler->top);
	for (int y = scaler->top; y < scaler->bottom; y++) {
		jpeg_read_scanlines(jpeg, row, 1);
		scaler_push(scaler, y, row[0], (int)left);
	}
	while (to_the_end && !decoding->damaged && jpeg->output_scanline < jpeg->output_height)
		jpeg_read_scanlines(jpeg, row, 1);
}

static void push_row(void *context, int y, const uint8_t *row)
{
	struct scaler *scaler = context;

	scaler_push(scaler, y, row, scaler->left);
}

/* Try our own decoder. False leaves the file to libjpeg, which also reports a passed deadline. */
static bool read_rows_quickly(struct decoding *decoding, bool to_the_end)
{
	struct scaler *scaler = &decoding->scaler;
	struct fast_jpeg_request request = {
		.left = scaler->left,
		.right = scaler->right,
		.top = scaler->top,
		.bottom = scaler->bottom,
		.to_the_end = to_the_end,
		.deadline = decoding->deadline,
		.push = push_row,
		.context = scaler,
	};

	return decoding->jpeg.scale_denom == DCTSIZE && !decoding->ran_out && !decoding->dc_scans &&
		fast_jpeg_decode(&decoding->jpeg, &request);
}

/* A missing end marker alone is harmless. Huffman decoding reports a cut within a scan itself. */
static bool lost_its_end(const struct decoding *decoding)
{
	const struct jpeg_decompress_struct *jpeg = &decoding->jpeg;

	if (!decoding->ran_out)
		return false;
	for (int c = 0; c < jpeg->num_components; c++) {
		if (!jpeg->comp_info[c].quant_table) /* no scan had this component */
			return true;
		for (int k = 0; jpeg->coef_bits && k < DCTSIZE2; k++)
			if (jpeg->coef_bits[c][k])
				return true;
	}
	return jpeg->arith_code;
}

static int read_header(struct decoding *decoding, struct picture *picture, const uint8_t *data,
		       size_t size)
{
	struct jpeg_decompress_struct *jpeg = &decoding->jpeg;
	int ret;

	jpeg_create_decompress(jpeg);
	jpeg->progress = &decoding->progress;
	jpeg_mem_src(jpeg, data, size);
	jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
	jpeg_save_markers(jpeg, JPEG_APP0 + 2, 0xffff);
	jpeg_read_header(jpeg, TRUE);
	ret = picture_check_pixels(decoding->settings, jpeg->image_width, jpeg->image_height,
				   decoding->err);
	if (ret)
		return ret;
	read_metadata(decoding, picture);

	scaler_plan(&decoding->scaler, picture, (int)jpeg->image_width, (int)jpeg->image_height,
		    &decoding->settings->preprocess);
	return 0;
}

static int decode(struct decoding *decoding, struct picture *picture, const uint8_t *data,
		  size_t size)
{
	struct jpeg_decompress_struct *jpeg = &decoding->jpeg;
	int shrink, ret = read_header(decoding, picture, data, size);
	/* Rows below the crop are read only to find a cut, so not if the end marker is there. */
	bool to_the_end =
		size <= TAIL_SIZE || !memmem(data + size - TAIL_SIZE, TAIL_SIZE, "\xff\xd9", 2);

	if (ret)
		return ret;
	shrink = choose_shrink(&decoding->scaler);
	ret = bound_memory(decoding, data, size, shrink);
	if (ret)
		return ret;
	jpeg->scale_denom = shrink;
	jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBX;
	jpeg_calc_output_dimensions(jpeg);
	ret = scaler_start(
		&decoding->scaler,
		(struct shrunk_axis){ .size = (int)jpeg->output_width, .factor = shrink },
		(struct shrunk_axis){ .size = (int)jpeg->output_height, .factor = shrink },
		decoding->err);
	if (ret)
		return ret;

	if (!read_rows_quickly(decoding, to_the_end))
		read_rows(decoding, to_the_end);
	on_progress((j_common_ptr)jpeg);
	scaler_finish(&decoding->scaler, picture);
	if (decoding->damaged || lost_its_end(decoding))
		text_copy(picture->facts.warning, WARNING_DAMAGED);
	return 0;
}

static int try_decode(struct decoding *decoding, struct picture *picture, const uint8_t *data,
		      size_t size)
{
	if (setjmp(decoding->escape))
		return decoding->status;
	return decode(decoding, picture, data, size);
}

static void decoding_init(struct decoding *decoding, const struct decode_settings *settings,
			  struct error *err)
{
	*decoding = (struct decoding){
		.progress.progress_monitor = on_progress,
		.settings = settings,
		.err = err,
		.deadline = clock_seconds() + settings->seconds_limit,
	};
	decoding->jpeg.err = jpeg_std_error(&decoding->errors);
	decoding->errors.error_exit = on_error;
	decoding->errors.emit_message = on_message;
}

int jpeg_decode(struct picture *picture, const uint8_t *data, size_t size,
		const struct decode_settings *settings, struct colour_converter *colour,
		struct error *err)
{
	struct decoding decoding;
	int ret;

	decoding_init(&decoding, settings, err);

	ret = try_decode(&decoding, picture, data, size);
	if (!ret)
		colour_convert(colour, picture, &decoding.colour);
	jpeg_destroy_decompress(&decoding.jpeg);
	scaler_release(&decoding.scaler);
	free(decoding.profile);
	free(decoding.dc_scans);
	return ret;
}

static bool fill_outline(struct decoding *decoding, struct jpeg_outline *outline,
			 const uint8_t *data, size_t size, unsigned int flags)
{
	struct jpeg_decompress_struct *jpeg = &decoding->jpeg;
	const uint8_t *end;
	int shrink;

	if (setjmp(decoding->escape))
		return false;
	if (read_header(decoding, &outline->picture, data, size) || decoding->ran_out ||
	    jpeg_has_multiple_scans(jpeg) || jpeg->arith_code ||
	    (jpeg->jpeg_color_space != JCS_YCbCr && jpeg->jpeg_color_space != JCS_GRAYSCALE))
		return false;
	shrink = choose_shrink(&decoding->scaler);
	if (shrink == DCTSIZE && !(flags & OUTLINE_LARGE))
		return false;
	end = scan_find_marker(jpeg->src->next_input_byte, data + size);
	while (end && end[1] != JPEG_EOI)
		end = scan_find_marker(end + 2, data + size);
	if (!end)
		return false;
	outline->size = end + 2 - data;
	outline->shrink = flags & OUTLINE_SHRINKS ? shrink : 1;
	outline->width = DIV_ROUND_UP((int)jpeg->image_width, outline->shrink);
	outline->height = DIV_ROUND_UP((int)jpeg->image_height, outline->shrink);
	return scaler_make_taps(
		&decoding->scaler,
		(struct shrunk_axis){ .size = outline->width, .factor = outline->shrink },
		(struct shrunk_axis){ .size = outline->height, .factor = outline->shrink });
}

bool jpeg_outline(struct jpeg_outline *outline, const uint8_t *data, size_t size,
		  const struct decode_settings *settings, unsigned int flags)
{
	struct decoding decoding;
	struct error ignored;

	*outline = (struct jpeg_outline){ 0 };
	decoding_init(&decoding, settings, &ignored);
	outline->data = fill_outline(&decoding, outline, data, size, flags) ? data : NULL;
	outline->scaler = decoding.scaler;
	outline->colour = decoding.colour;
	outline->colour.profile = decoding.profile;
	jpeg_destroy_decompress(&decoding.jpeg);
	return outline->data;
}

void jpeg_outline_release(struct jpeg_outline *outline)
{
	scaler_release(&outline->scaler);
	free((void *)outline->colour.profile);
	*outline = (struct jpeg_outline){ 0 };
}
