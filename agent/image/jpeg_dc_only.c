// SPDX-License-Identifier: MIT
#include "image/jpeg_dc_only.h"

#include <string.h>

#include <jerror.h>

#include "image/fast_jpeg/bitstream.h"

enum {
	MARKER_TEM = 0x01,
	MARKER_SOI = 0xd8,
	MARKER_SOS = 0xda
};

/* The next marker that starts a segment or ends the picture, or @size if there is none. */
static size_t next_marker(const uint8_t *data, size_t size, size_t at)
{
	for (const uint8_t *found; at < size && (found = scan_find_marker(data + at, data + size));
	     at = found - data + 1)
		if (found[1] != MARKER_TEM && (found[1] < JPEG_RST0 || found[1] > MARKER_SOI))
			return found - data;
	return size;
}

/* A scan's header: marker, length, component count, two bytes a component, first coefficient. */
static bool is_ac_scan(const uint8_t *segment, size_t size)
{
	size_t first_coefficient = size > 4 ? 5 + 2 * (size_t)segment[4] : size;

	return segment[1] == MARKER_SOS && first_coefficient < size && segment[first_coefficient];
}

size_t jpeg_dc_drop_ac_scans(uint8_t *out, const uint8_t *data, size_t size)
{
	size_t at = next_marker(data, size, 0), length = at;

	memcpy(out, data, at);
	while (at < size) {
		bool last = data[at + 1] == JPEG_EOI || size - at < 4;
		size_t end = last ?
			at + 2 :
			next_marker(data, size, at + 2 + (data[at + 2] << 8 | data[at + 3]));

		if (!is_ac_scan(data + at, end - at)) {
			memcpy(out + length, data + at, end - at);
			length += end - at;
		}
		at = last ? size : end;
	}
	return length;
}

/* Stands in for libjpeg's array of blocks, of which libjpeg sees a few rows at a time. */
struct dc_array {
	JCOEF *terms;
	size_t width, height;
	JBLOCKARRAY window;
	size_t window_capacity, window_start, dirty_rows;
};

static jvirt_barray_ptr request_array(j_common_ptr jpeg, int pool, boolean zeroed, JDIMENSION width,
				      JDIMENSION height, JDIMENSION rows_at_once)
{
	struct dc_array *array = jpeg->mem->alloc_small(jpeg, pool, sizeof(*array));
	size_t size = sizeof(JCOEF) * width * height;

	*array = (struct dc_array){
		.terms = memset(jpeg->mem->alloc_large(jpeg, pool, size), 0, size),
		.width = width,
		.height = height,
		.window = jpeg->mem->alloc_barray(jpeg, pool, width, rows_at_once),
		.window_capacity = rows_at_once,
	};
	return (jvirt_barray_ptr)array;
}

static JBLOCKARRAY access_array(j_common_ptr jpeg, jvirt_barray_ptr handle, JDIMENSION start,
				JDIMENSION rows, boolean writable)
{
	struct dc_array *array = (struct dc_array *)handle;

	if (rows > array->window_capacity || (size_t)start + rows > array->height)
		ERREXIT(jpeg, JERR_BAD_VIRTUAL_ACCESS);
	for (size_t y = 0; y < array->dirty_rows; y++)
		for (size_t x = 0; x < array->width; x++)
			array->terms[(array->window_start + y) * array->width + x] =
				array->window[y][x][0];
	for (size_t y = 0; y < rows; y++) {
		memset(array->window[y], 0, array->width * sizeof(JBLOCK));
		for (size_t x = 0; x < array->width; x++)
			array->window[y][x][0] = array->terms[(start + y) * array->width + x];
	}
	array->window_start = start;
	array->dirty_rows = writable ? rows : 0;
	return array->window;
}

void jpeg_dc_keep_only(struct jpeg_decompress_struct *jpeg)
{
	jpeg->mem->request_virt_barray = request_array;
	jpeg->mem->access_virt_barray = access_array;
	jpeg->do_block_smoothing = FALSE;
}
