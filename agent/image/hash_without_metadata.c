// SPDX-License-Identifier: MIT
#include "image/hash_without_metadata.h"

#include <string.h>
#include <xxhash.h>

#include "image/fast_jpeg/bitstream.h"
#include "image/format.h"

#define TIFF_ENTRY_SIZE ((size_t)12)
#define SUBDIRECTORY_LIMIT 8
#define ITEM_LIMIT 65536

enum {
	JPEG_RESTART = 0xd0,
	JPEG_END = 0xd9,
	JPEG_SCAN = 0xda,
	JPEG_APPLICATION = 0xe0, /* from here on, up to the comment, all are metadata */
};

enum {
	TIFF_CLASSIC = 42,
	TIFF_SHORT = 3,
	TIFF_STRIP_OFFSETS = 273,
	TIFF_STRIP_SIZES = 279,
	TIFF_TILE_OFFSETS = 324,
	TIFF_TILE_SIZES = 325,
	TIFF_SUBDIRECTORIES = 330,
};

struct hasher {
	struct slice file;
	bool little_endian;
	uint64_t hash;
	size_t hashed; /* bytes so far; more than the file has means that parts overlap */
	bool has_picture, damaged;
};

/* Whatever lies outside @from reads as zero. */
static uint64_t read_number(const struct hasher *hasher, struct slice from, uint64_t offset,
			    size_t size)
{
	uint64_t value = 0;

	if (offset > from.size || size > from.size - offset)
		return 0;
	for (size_t i = 0; i < size; i++)
		value = value << 8 | from.data[offset + (hasher->little_endian ? size - 1 - i : i)];
	return value;
}

/* As much of that range as @from has. */
static struct slice part_of(struct slice from, uint64_t offset, uint64_t size)
{
	offset = MIN(offset, from.size);
	return (struct slice){ .data = from.data + offset, .size = MIN(size, from.size - offset) };
}

static bool is_named(struct slice from, uint64_t offset, const char name[4])
{
	struct slice part = part_of(from, offset, 4);

	return part.size == 4 && !memcmp(part.data, name, 4);
}

static void add(struct hasher *hasher, struct slice part)
{
	hasher->hashed += part.size;
	hasher->damaged |= hasher->hashed > hasher->file.size;
	if (!hasher->damaged)
		hasher->hash = XXH3_64bits_withSeed(part.data, part.size, hasher->hash);
}

static void add_picture(struct hasher *hasher, struct slice part)
{
	hasher->has_picture |= part.size > 0;
	add(hasher, part);
}

/* The offset of the next marker that has a length or ends the picture, or else the file's size. */
static size_t find_marker(struct slice file, size_t at)
{
	const uint8_t *found;

	for (; at < file.size && (found = scan_find_marker(file.data + at, file.data + file.size));
	     at = found - file.data + 1)
		if (found[1] >= 0xc0 && (found[1] < JPEG_RESTART || found[1] >= JPEG_END))
			return found - file.data;
	return file.size;
}

/* What follows the first picture, such as a gain map or a video, has metadata of its own. */
static void hash_jpeg(struct hasher *hasher)
{
	struct slice file = hasher->file;
	size_t at = find_marker(file, 0);

	while (at < file.size && file.data[at + 1] != JPEG_END) {
		size_t size = 2 + read_number(hasher, file, at + 2, 2);
		size_t next = find_marker(file, at + size);

		if (file.data[at + 1] == JPEG_SCAN)
			add_picture(hasher, part_of(file, at, next - at));
		else if (file.data[at + 1] < JPEG_APPLICATION)
			add(hasher, part_of(file, at, size));
		at = next;
	}
}

static void hash_png(struct hasher *hasher)
{
	struct slice file = hasher->file;

	for (uint64_t at = 8, size; at < file.size; at += 12 + size) {
		size = read_number(hasher, file, at, 4);
		if (is_named(file, at + 4, "IDAT"))
			add_picture(hasher, part_of(file, at + 8, size));
		else if (is_named(file, at + 4, "IHDR") || is_named(file, at + 4, "PLTE") ||
			 is_named(file, at + 4, "tRNS"))
			add(hasher, part_of(file, at + 8, size));
	}
}

static void hash_webp(struct hasher *hasher)
{
	struct slice file = hasher->file;

	hasher->little_endian = true;
	for (uint64_t at = 12, size; at < file.size; at += 8 + size + size % 2) {
		size = read_number(hasher, file, at + 4, 4);
		if (is_named(file, at, "VP8 ") || is_named(file, at, "VP8L") ||
		    is_named(file, at, "ANMF") || is_named(file, at, "ALPH"))
			add_picture(hasher, part_of(file, at + 8, size));
	}
}

/* The values of one TIFF tag. */
struct tag_values {
	struct slice data;
	size_t width, count;
};

static struct tag_values find_tag(const struct hasher *hasher, uint64_t directory, uint64_t tag)
{
	struct slice file = hasher->file;
	uint64_t entries = read_number(hasher, file, directory, 2);

	for (uint64_t at = directory + 2; entries--; at += TIFF_ENTRY_SIZE) {
		struct tag_values values;
		uint64_t size;

		if (read_number(hasher, file, at, 2) != tag)
			continue;
		values.width = read_number(hasher, file, at + 2, 2) == TIFF_SHORT ? 2 : 4;
		size = values.width * read_number(hasher, file, at + 4, 4);
		values.data = part_of(
			file, size <= 4 ? at + 8 : read_number(hasher, file, at + 8, 4), size);
		values.count = values.data.size / values.width;
		return values;
	}
	return (struct tag_values){ .count = 0 };
}

static uint64_t tag_value(const struct hasher *hasher, const struct tag_values *values,
			  size_t index)
{
	return read_number(hasher, values->data, index * values->width, values->width);
}

static void hash_directory(struct hasher *hasher, uint64_t directory)
{
	struct tag_values offsets = find_tag(hasher, directory, TIFF_STRIP_OFFSETS);
	struct tag_values sizes = find_tag(hasher, directory, TIFF_STRIP_SIZES);

	if (!offsets.count) {
		offsets = find_tag(hasher, directory, TIFF_TILE_OFFSETS);
		sizes = find_tag(hasher, directory, TIFF_TILE_SIZES);
	}
	for (size_t i = 0; !hasher->damaged && i < MIN(offsets.count, sizes.count); i++)
		add_picture(hasher,
			    part_of(hasher->file, tag_value(hasher, &offsets, i),
				    tag_value(hasher, &sizes, i)));
}

/* In most RAW files the first directory has a thumbnail, and those below it the picture. */
static void hash_tiff(struct hasher *hasher)
{
	struct tag_values below;
	uint64_t first;

	hasher->little_endian = hasher->file.data[0] == 'I';
	if (read_number(hasher, hasher->file, 2, 2) != TIFF_CLASSIC)
		return;
	first = read_number(hasher, hasher->file, 4, 4);
	hash_directory(hasher, first);
	below = find_tag(hasher, first, TIFF_SUBDIRECTORIES);
	for (size_t i = 0; i < MIN(below.count, SUBDIRECTORY_LIMIT); i++)
		hash_directory(hasher, tag_value(hasher, &below, i));
}

/* Takes the next box of that @name, and all before it, off @boxes. Its body is empty if none is. */
static struct slice take_box(const struct hasher *hasher, struct slice *boxes, const char *name)
{
	while (boxes->size >= 8) {
		struct slice box = *boxes;
		uint64_t size = read_number(hasher, box, 0, 4) ?: box.size;
		size_t header = 8;

		if (size == 1) {
			size = read_number(hasher, box, 8, 8);
			header = 16;
		}
		if (size < header)
			break;
		*boxes = part_of(box, size, UINT64_MAX);
		if (is_named(box, 4, name))
			return part_of(box, header, size - header);
	}
	return part_of(*boxes, 0, 0);
}

static struct slice find_box(const struct hasher *hasher, struct slice boxes, const char *name)
{
	return take_box(hasher, &boxes, name);
}

static uint64_t take_field(const struct hasher *hasher, struct slice *from, size_t size)
{
	uint64_t value = read_number(hasher, *from, 0, size);

	*from = part_of(*from, size, UINT64_MAX);
	return value;
}

/* From the body of "iinf". The other items are metadata, or say how to put these together. */
static void list_coded_items(const struct hasher *hasher, struct slice list, bool coded[ITEM_LIMIT])
{
	struct slice entry;

	list = part_of(list, read_number(hasher, list, 0, 1) ? 8 : 6, UINT64_MAX);
	while ((entry = take_box(hasher, &list, "infe")).size) {
		size_t id_size = read_number(hasher, entry, 0, 1) > 2 ? 4 : 2;

		coded[read_number(hasher, entry, 4, id_size) % ITEM_LIMIT] |=
			is_named(entry, 6 + id_size, "hvc1") ||
			is_named(entry, 6 + id_size, "av01");
	}
}

/* Exif and XMP lie among the tiles, so only the table of locations tells them apart. */
static void hash_heif(struct hasher *hasher)
{
	struct slice meta = part_of(find_box(hasher, hasher->file, "meta"), 4, UINT64_MAX);
	struct slice table = find_box(hasher, meta, "iloc");
	uint64_t version = take_field(hasher, &table, 4) >> 24;
	uint64_t widths = take_field(hasher, &table, 2);
	size_t id_size = version < 2 ? 2 : 4, length_size = widths >> 8 & 15;
	uint64_t items = take_field(hasher, &table, id_size);
	bool coded[ITEM_LIMIT] = { 0 };

	list_coded_items(hasher, find_box(hasher, meta, "iinf"), coded);
	while (items-- && table.size && length_size) {
		bool is_coded = coded[take_field(hasher, &table, id_size) % ITEM_LIMIT];
		uint64_t method = take_field(hasher, &table, version ? 2 : 0);
		uint64_t other_file = take_field(hasher, &table, 2);
		uint64_t base = take_field(hasher, &table, widths >> 4 & 15);
		uint64_t extents = take_field(hasher, &table, 2);

		hasher->damaged |= is_coded && (method || other_file);
		while (extents-- && table.size) {
			uint64_t offset, length;

			take_field(hasher, &table, version ? widths & 15 : 0);
			offset = take_field(hasher, &table, widths >> 12);
			length = take_field(hasher, &table, length_size);
			if (is_coded)
				add_picture(
					hasher,
					part_of(hasher->file, base + offset, length ?: UINT64_MAX));
		}
	}
}

int64_t image_fingerprint(struct slice file)
{
	static void (*const formats[])(struct hasher *) = {
		[FORMAT_JPEG] = hash_jpeg, [FORMAT_PNG] = hash_png,   [FORMAT_WEBP] = hash_webp,
		[FORMAT_HEIF] = hash_heif, [FORMAT_TIFF] = hash_tiff,
	};
	enum image_format format = format_sniff(file.data, file.size);
	struct hasher hasher = { .file = file };

	if (format < ARRAY_SIZE(formats) && formats[format])
		formats[format](&hasher);
	if (!hasher.has_picture || hasher.damaged)
		hasher.hash = XXH3_64bits(file.data, file.size);
	return (int64_t)(hasher.hash | 1);
}
