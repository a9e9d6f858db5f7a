// SPDX-License-Identifier: MIT
/*
 * A progressive file. Only the scans that the small picture needs are decoded, but every header is
 * read, up to the end marker, so that a cut or incomplete file is still left to libjpeg.
 */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "image/fast_jpeg/progressive_scan.h"

enum {
	MARKER_DHT = 0xc4,
	MARKER_SOS = 0xda,
	MARKER_DRI = 0xdd
};

#define NOT_SEEN 0xff
#define LARGEST_SHIFT 13

struct progressive {
	struct frame *frame;
	const uint8_t *at, *end;
	unsigned int interval;
	const JHUFF_TBL *tables[2][NUM_HUFF_TBLS]; /* DC, then AC */
	JHUFF_TBL later_tables[2][NUM_HUFF_TBLS];
	uint8_t shifts[FRAME_PLANES][DCTSIZE2]; /* of the lowest bit seen of each term */
	struct history *histories[FRAME_PLANES];
	struct pass pass;
};

static bool read_tables(struct progressive *file, struct slice segment)
{
	uint8_t name;

	while (slice_take(&segment, &name, 1)) {
		int kind = name / 16, number = name % 16;
		JHUFF_TBL *table;
		size_t count = 0;

		if (kind > 1 || number >= NUM_HUFF_TBLS)
			return false;
		file->tables[kind][number] = table = &file->later_tables[kind][number];
		if (!slice_take(&segment, table->bits + 1, LONGEST_BITS))
			return false;
		for (int length = 1; length <= LONGEST_BITS; length++)
			count += table->bits[length];
		if (count > sizeof(table->huffval) || !slice_take(&segment, table->huffval, count))
			return false;
	}
	return true;
}

/* Each bit of each term has to come once, and in order. */
static bool add_part(struct progressive *file, int index, int table_numbers)
{
	struct pass *pass = &file->pass;
	struct pass_part *part = &pass->parts[pass->part_count++];
	bool is_dc = !pass->first;
	int number = is_dc ? table_numbers / 16 : table_numbers % 16;

	for (int k = pass->first; k <= pass->last; k++) {
		if (file->shifts[index][k] != (pass->refines ? pass->shift + 1 : NOT_SEEN))
			return false;
		file->shifts[index][k] = pass->shift;
	}
	part->plane = &file->frame->planes[index];
	part->histories = file->histories[index];
	return (is_dc && pass->refines) ||
		(number < NUM_HUFF_TBLS &&
		 huffman_build(&part->codes, file->tables[!is_dc][number], is_dc));
}

/* The number of components, two bytes for each, the first and last term, and two shifts. */
static bool read_scan_header(struct progressive *file, struct slice segment)
{
	const struct frame *frame = file->frame;
	struct pass *pass = &file->pass;
	int count = segment.size ? segment.data[0] : 0;
	const uint8_t *component = segment.data + 1, *band;

	if (!count || segment.size != 2 * (size_t)count + 4)
		return false;
	band = segment.data + segment.size - 3;
	pass->first = band[0];
	pass->last = band[1];
	pass->refines = band[2] / 16;
	pass->shift = band[2] % 16;
	pass->part_count = 0;
	if (pass->first > pass->last || pass->last >= (pass->first ? DCTSIZE2 : 1) ||
	    (pass->first && count > 1) || pass->shift > LARGEST_SHIFT ||
	    (pass->refines && band[2] / 16 != pass->shift + 1))
		return false;
	for (int i = 0; i < frame->plane_count && component < band; i++) {
		if (component[0] != frame->jpeg->comp_info[i].component_id)
			continue;
		if (!add_part(file, i, component[1]))
			return false;
		component += 2;
	}
	return component == band;
}

static bool read_scan(struct progressive *file, struct slice segment)
{
	struct pass *pass = &file->pass;

	if (!read_scan_header(file, segment))
		return false;
	if (pass->first && !pass->parts->plane->sums)
		return true;
	scan_start(&pass->scan, file->at, file->end, file->interval);
	if (!pass_read(pass, file->frame))
		return false;
	file->at = pass->scan.source;
	return true;
}

static bool read_segment(struct progressive *file, int marker)
{
	struct slice segment;
	int length = file->end - file->at < 2 ? 0 : file->at[0] << 8 | file->at[1];

	if (length < 2 || length > file->end - file->at)
		return false;
	segment = (struct slice){ .data = file->at + 2, .size = length - 2 };
	file->at += length;
	if (marker == MARKER_DRI && segment.size == 2) {
		file->interval = segment.data[0] << 8 | segment.data[1];
		return true;
	}
	if (marker == MARKER_DHT)
		return read_tables(file, segment);
	return marker == MARKER_SOS && read_scan(file, segment);
}

static bool read_to_the_end(struct progressive *file)
{
	const uint8_t *marker;

	while ((marker = scan_find_marker(file->at, file->end)) && marker[1] != JPEG_EOI) {
		file->at = marker + 2;
		if (marker[1] / 8 != JPEG_RST0 / 8 && !read_segment(file, marker[1]))
			return false;
	}
	/* Where bits are lacking, libjpeg guesses at them from the neighbouring blocks. */
	for (int i = 0; i < file->frame->plane_count; i++)
		for (int k = 0; k < DCTSIZE2; k++)
			if (file->shifts[i][k])
				return false;
	return marker;
}

static bool start(struct progressive *file, struct frame *frame)
{
	const struct jpeg_decompress_struct *jpeg = frame->jpeg;

	file->frame = frame;
	/* libjpeg has read the first scan's header, so go back to its marker. */
	file->at = jpeg->src->next_input_byte - 2 * (size_t)jpeg->comps_in_scan - 8;
	file->end = jpeg->src->next_input_byte + jpeg->src->bytes_in_buffer;
	file->interval = jpeg->restart_interval;
	memset(file->shifts, NOT_SEEN, sizeof(file->shifts));
	for (int i = 0; i < NUM_HUFF_TBLS; i++) {
		file->tables[0][i] = jpeg->dc_huff_tbl_ptrs[i];
		file->tables[1][i] = jpeg->ac_huff_tbl_ptrs[i];
	}
	for (int i = 0; i < FRAME_PLANES; i++) {
		if (!frame->planes[i].sums)
			continue;
		file->histories[i] =
			calloc(frame->planes[i].width * frame->bottom, sizeof(struct history));
		if (!file->histories[i])
			return false;
	}
	return true;
}

bool progressive_decode(struct frame *frame)
{
	struct progressive *file = calloc(1, sizeof(*file));
	bool done;

	if (!file)
		return false;
	done = frame_allocate(frame, frame->bottom) && start(file, frame) && read_to_the_end(file);
	for (int row = frame->top; done && row < frame->bottom; row++)
		done = frame_push(frame, row, row);
	for (int i = 0; i < FRAME_PLANES; i++)
		free(file->histories[i]);
	free(file);
	return done;
}
