// SPDX-License-Identifier: MIT
#include "exchange/metadata_blocks.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#define BIG_TIFF 43 /* in place of TIFF's 42 */
#define TIFF_LONG 4 /* the type of four bytes, which IPTC is often given */

static void add_text(struct metadata_reader *reader, struct word_list *list, struct slice text)
{
	struct error ignored;
	char *copy;

	if (reader->status || !text.size)
		return;
	copy = strndup((const char *)text.data, text.size);
	metadata_fail(reader, copy ? word_list_add_copy(list, copy, &ignored) : -ENOMEM);
	free(copy);
}

void block_parse_xmp(struct metadata_reader *reader, struct slice packet)
{
	add_text(reader, reader->packets, packet);
}

/* Add @text to @out as UTF-8, up to the first fault. Returns whether there was none. */
static bool convert(struct metadata_reader *reader, struct bytes *out, struct slice text,
		    const char *encoding)
{
	size_t room = 3 * text.size;
	char *in = (char *)text.data, *next = metadata_reserve(reader, out, room);
	iconv_t converter;

	if (!next)
		return false;
	converter = iconv_open("UTF-8", encoding);
	if ((intptr_t)converter == -1) {
		metadata_fail(reader, negative_errno());
		return false;
	}
	iconv(converter, &in, &text.size, &next, &room);
	iconv_close(converter);
	out->size -= room;
	return !text.size;
}

/* Many programs write UTF-8 without declaring it, and the others write Windows' Latin. */
static void add_iptc_keyword(struct metadata_reader *reader, struct slice keyword)
{
	struct bytes text = { 0 };

	if (!convert(reader, &text, keyword, "UTF-8")) {
		text.size = 0;
		convert(reader, &text, keyword, "CP1252");
	}
	add_text(reader, reader->keywords, bytes_slice(&text));
	bytes_release(&text);
}

void block_parse_iptc(struct metadata_reader *reader, struct slice records)
{
	while (slice_take_big_endian(&records, 1) == 0x1c) {
		uint64_t dataset = slice_take_big_endian(&records, 2),
			 size = slice_take_big_endian(&records, 2);
		struct slice value;

		if (size & 0x8000) /* the rest is the size of the size */
			size = slice_take_big_endian(&records, size & 0x7fff);
		value = slice_take_up_to(&records, size);
		if (dataset == (2 << 8 | 25))
			add_iptc_keyword(reader, value);
	}
}

/*
 * Photoshop's image resources, of which one holds IPTC. Names and values are padded to even sizes.
 */
void block_parse_resources(struct metadata_reader *reader, struct slice resources)
{
	while (slice_take_prefix(&resources, "8BIM", 4)) {
		uint64_t id = slice_take_big_endian(&resources, 2), size;
		struct slice value;

		slice_take_up_to(&resources, slice_take_big_endian(&resources, 1) | 1);
		size = slice_take_big_endian(&resources, 4);
		value = slice_take_up_to(&resources, size);
		slice_take_up_to(&resources, size % 2);
		if (id == 0x0404)
			block_parse_iptc(reader, value);
	}
}

static void parse_windows_keywords(struct metadata_reader *reader, struct slice value)
{
	struct bytes text = { 0 };

	convert(reader, &text, value, "UTF-16LE");
	for (struct slice rest = bytes_slice(&text); rest.size; slice_take_up_to(&rest, 1)) {
		const uint8_t *end = memchr(rest.data, ';', rest.size);

		add_text(reader, reader->keywords,
			 slice_take_up_to(&rest, end ? (size_t)(end - rest.data) : rest.size));
	}
	bytes_release(&text);
}

/*
 * The first directory of the TIFF structure at @start: a TIFF or RAW file, or EXIF inside another.
 */
void block_read_tiff(struct metadata_reader *reader, uint64_t start)
{
	static const struct {
		uint16_t tag;
		metadata_parser *parse;
	} tags[] = {
		{ .tag = 700, .parse = block_parse_xmp },
		{ .tag = 33723, .parse = block_parse_iptc },
		{ .tag = 34377, .parse = block_parse_resources },
		{ .tag = 40094, .parse = parse_windows_keywords },
	};
	bool big = metadata_number(reader, start, 1, true) == 'M';
	/* Of an offset. */
	size_t width = metadata_number(reader, start + 2, 2, big) == BIG_TIFF ? 8 : 4;
	size_t count_size = width == 8 ? 8 : 2;
	uint64_t entry = start + metadata_number(reader, start + width, width, big);
	uint64_t count = metadata_number(reader, entry, count_size, big);

	for (entry += count_size; count-- && metadata_may_step(reader, entry);
	     entry += 4 + 2 * width) {
		uint64_t tag = metadata_number(reader, entry, 2, big), at = entry + 4 + width, size;

		for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
			if (tags[i].tag != tag)
				continue;
			size = metadata_number(reader, entry + 4, width, big);
			if (metadata_number(reader, entry + 2, 2, big) == TIFF_LONG)
				size *= 4;
			if (size > width)
				at = start + metadata_number(reader, at, width, big);
			metadata_parse_part(reader, tags[i].parse, at, size);
		}
	}
}
