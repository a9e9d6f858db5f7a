// SPDX-License-Identifier: MIT
#include "exchange/embedded_metadata.h"

#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/bytes.h"
#include "base/file.h"

#define STEP_LIMIT 1000000 /* segments, chunks or boxes in one file */
#define SCAN_BLOCK (64 * KIB)

#define JPEG_XMP "http://ns.adobe.com/xap/1.0/"
#define JPEG_EXTENDED_XMP "http://ns.adobe.com/xmp/extension/"
#define JPEG_PHOTOSHOP "Photoshop 3.0"
#define JPEG_EXIF "Exif\0"
#define CR3_XMP_UUID "\xbe\x7a\xcf\xcb\x97\xa9\x42\xe8\x9c\x71\x99\x94\x91\xe3\xaf\xac"

/* After the first failure, @status keeps it, reads give zeros, and nothing more is added. */
struct reader {
	int fd;
	uint64_t size;
	size_t loaded, steps; /* against the limits */
	struct embedded *found;
	int status;
};

static void fail(struct reader *reader, int status)
{
	reader->status = reader->status ?: status;
}

/* Whether a loop over the file's structure may go on at @offset. */
static bool step(struct reader *reader, uint64_t offset)
{
	return !reader->status && offset < reader->size && reader->steps++ < STEP_LIMIT;
}

/* What lies beyond the end reads as zeros. */
static void read_at(struct reader *reader, uint64_t offset, void *data, size_t size)
{
	memset(data, 0, size);
	if (!reader->status && offset < reader->size)
		fail(reader,
		     file_read_at(reader->fd, data, MIN(size, reader->size - offset),
				  (off_t)offset));
}

static uint64_t decode_number(const uint8_t *data, size_t size, bool big_endian)
{
	uint64_t value = 0;

	for (size_t i = 0; i < size; i++)
		value = value << 8 | data[big_endian ? i : size - 1 - i];
	return value;
}

static uint64_t number_at(struct reader *reader, uint64_t offset, size_t size, bool big_endian)
{
	uint8_t data[sizeof(uint64_t)];

	read_at(reader, offset, data, size);
	return decode_number(data, size, big_endian);
}

/* Big-endian. If @slice is too short, it is emptied and the number is 0. */
static uint64_t take_number(struct slice *slice, size_t size)
{
	const uint8_t *data = slice->data;

	if (slice_take(slice, NULL, size))
		return decode_number(data, size, true);
	slice->size = 0;
	return 0;
}

static struct slice take_slice(struct slice *slice, uint64_t size)
{
	struct slice taken = { .data = slice->data, .size = MIN(size, slice->size) };

	slice_take(slice, NULL, taken.size);
	return taken;
}

/* Take off the text up to and with the next @end. */
static void skip_past(struct slice *slice, char end)
{
	const uint8_t *found = slice->size ? memchr(slice->data, end, slice->size) : NULL;

	take_slice(slice, found ? (size_t)(found + 1 - slice->data) : slice->size);
}

static bool take_prefix(struct slice *slice, const char *prefix, size_t size)
{
	return slice->size >= size && !memcmp(slice->data, prefix, size) &&
		slice_take(slice, NULL, size);
}

/* Room for @size more bytes in @out, or NULL. */
static void *reserve(struct reader *reader, struct bytes *out, uint64_t size)
{
	void *room;

	if (size > EMBEDDED_SIZE_LIMIT - reader->loaded)
		fail(reader, -EFBIG);
	if (reader->status || !size)
		return NULL;
	reader->loaded += size;
	room = bytes_extend(out, size);
	if (!room)
		fail(reader, -ENOMEM);
	return room;
}

/* Add a part of the file to @out, unless it reaches beyond the end. */
static void load(struct reader *reader, struct bytes *out, uint64_t offset, uint64_t size)
{
	void *room;

	if (offset > reader->size || size > reader->size - offset)
		return;
	room = reserve(reader, out, size);
	if (room)
		read_at(reader, offset, room, size);
}

/* Each of these takes one kind of metadata from memory. */
typedef void metadata_parser(struct reader *reader, struct slice data);

static void parse_part(struct reader *reader, metadata_parser *parse, uint64_t offset,
		       uint64_t size)
{
	struct bytes data = { 0 };

	load(reader, &data, offset, size);
	parse(reader, bytes_slice(&data));
	bytes_release(&data);
}

static void add_text(struct reader *reader, struct word_list *list, struct slice text)
{
	struct error ignored;
	char *copy;

	if (reader->status || !text.size)
		return;
	copy = strndup((const char *)text.data, text.size);
	fail(reader, copy ? word_list_add_copy(list, copy, &ignored) : -ENOMEM);
	free(copy);
}

static void parse_xmp(struct reader *reader, struct slice packet)
{
	add_text(reader, &reader->found->packets, packet);
}

/* Add @text to @out as UTF-8, up to the first fault. Returns whether there was none. */
static bool convert(struct reader *reader, struct bytes *out, struct slice text,
		    const char *encoding)
{
	size_t room = 3 * text.size;
	char *in = (char *)text.data, *next = reserve(reader, out, room);
	iconv_t converter;

	if (!next)
		return false;
	converter = iconv_open("UTF-8", encoding);
	if ((intptr_t)converter == -1) {
		fail(reader, negative_errno());
		return false;
	}
	iconv(converter, &in, &text.size, &next, &room);
	iconv_close(converter);
	out->size -= room;
	return !text.size;
}

/* Many programs write UTF-8 without declaring it, and the others write Windows' Latin. */
static void add_iptc_keyword(struct reader *reader, struct slice keyword)
{
	struct bytes text = { 0 };

	if (!convert(reader, &text, keyword, "UTF-8")) {
		text.size = 0;
		convert(reader, &text, keyword, "CP1252");
	}
	add_text(reader, &reader->found->keywords, bytes_slice(&text));
	bytes_release(&text);
}

static void parse_iptc(struct reader *reader, struct slice records)
{
	while (take_number(&records, 1) == 0x1c) {
		uint64_t dataset = take_number(&records, 2), size = take_number(&records, 2);
		struct slice value;

		if (size & 0x8000) /* the rest is the size of the size */
			size = take_number(&records, size & 0x7fff);
		value = take_slice(&records, size);
		if (dataset == (2 << 8 | 25))
			add_iptc_keyword(reader, value);
	}
}

/*
 * Photoshop's image resources, of which one holds IPTC. Names and values are padded to even sizes.
 */
static void parse_resources(struct reader *reader, struct slice resources)
{
	while (take_prefix(&resources, "8BIM", 4)) {
		uint64_t id = take_number(&resources, 2), size;
		struct slice value;

		take_slice(&resources, take_number(&resources, 1) | 1);
		size = take_number(&resources, 4);
		value = take_slice(&resources, size);
		take_slice(&resources, size % 2);
		if (id == 0x0404)
			parse_iptc(reader, value);
	}
}

static void parse_windows_keywords(struct reader *reader, struct slice value)
{
	struct bytes text = { 0 };

	convert(reader, &text, value, "UTF-16LE");
	for (struct slice rest = bytes_slice(&text); rest.size; take_slice(&rest, 1)) {
		const uint8_t *end = memchr(rest.data, ';', rest.size);

		add_text(reader, &reader->found->keywords,
			 take_slice(&rest, end ? (size_t)(end - rest.data) : rest.size));
	}
	bytes_release(&text);
}

/*
 * The first directory of the TIFF structure at @start: a TIFF or RAW file, or EXIF inside another.
 */
static void read_tiff(struct reader *reader, uint64_t start)
{
	static const struct {
		uint16_t tag;
		metadata_parser *parse;
	} tags[] = {
		{ .tag = 700, .parse = parse_xmp },
		{ .tag = 33723, .parse = parse_iptc },
		{ .tag = 34377, .parse = parse_resources },
		{ .tag = 40094, .parse = parse_windows_keywords },
	};
	bool big = number_at(reader, start, 1, true) == 'M';
	size_t width =
		number_at(reader, start + 2, 2, big) == 43 ? 8 : 4; /* of BigTIFF's offsets */
	size_t count_size = width == 8 ? 8 : 2;
	uint64_t entry = start + number_at(reader, start + width, width, big);
	uint64_t count = number_at(reader, entry, count_size, big);

	for (entry += count_size; count-- && step(reader, entry); entry += 4 + 2 * width) {
		uint64_t tag = number_at(reader, entry, 2, big), at = entry + 4 + width, size;

		for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
			if (tags[i].tag != tag)
				continue;
			size = number_at(reader, entry + 4, width, big);
			if (number_at(reader, entry + 2, 2, big) ==
			    4) /* IPTC is often typed LONG */
				size *= 4;
			if (size > width)
				at = start + number_at(reader, at, width, big);
			parse_part(reader, tags[i].parse, at, size);
		}
	}
}

/* Resources and extended XMP that are too large for one segment go on in the next of their kind. */
static void read_jpeg(struct reader *reader, uint64_t at)
{
	struct bytes resources = { 0 }, extended = { 0 };
	const size_t extended_header = sizeof(JPEG_EXTENDED_XMP) + 32 + 4 + 4;

	while (step(reader, at)) {
		uint8_t head[4 + sizeof(JPEG_EXTENDED_XMP)];
		struct slice name = { .data = head + 4, .size = sizeof(head) - 4 };
		uint64_t end;

		read_at(reader, at, head, sizeof(head));
		if (head[0] != 0xff || head[1] == 0xff || head[1] == 0xd8 || !head[1]) {
			at++; /* padding, the start marker, or stray bytes that decoders skip too */
			continue;
		}
		if (head[1] == 0xda || head[1] == 0xd9)
			break;
		end = at + 2 + decode_number(head + 2, 2, true);
		at += 4;
		if (take_prefix(&name, JPEG_EXIF, sizeof(JPEG_EXIF)))
			read_tiff(reader, at + sizeof(JPEG_EXIF));
		else if (take_prefix(&name, JPEG_XMP, sizeof(JPEG_XMP)))
			parse_part(reader, parse_xmp, at + sizeof(JPEG_XMP),
				   end - at - sizeof(JPEG_XMP));
		else if (take_prefix(&name, JPEG_EXTENDED_XMP, sizeof(JPEG_EXTENDED_XMP)))
			load(reader, &extended, at + extended_header, end - at - extended_header);
		else if (take_prefix(&name, JPEG_PHOTOSHOP, sizeof(JPEG_PHOTOSHOP)))
			load(reader, &resources, at + sizeof(JPEG_PHOTOSHOP),
			     end - at - sizeof(JPEG_PHOTOSHOP));
		at = end;
	}
	parse_xmp(reader, bytes_slice(&extended));
	parse_resources(reader, bytes_slice(&resources));
	bytes_release(&extended);
	bytes_release(&resources);
}

static void decompress(struct reader *reader, struct bytes *out, struct slice data)
{
	z_stream stream = { .next_in = (Bytef *)data.data, .avail_in = data.size };
	int ret = inflateInit(&stream);

	while (ret == Z_OK) {
		stream.next_out = reserve(reader, out, SCAN_BLOCK);
		if (!stream.next_out)
			break;
		stream.avail_out = SCAN_BLOCK;
		ret = inflate(&stream, Z_NO_FLUSH);
		out->size -= stream.avail_out;
	}
	if (ret == Z_MEM_ERROR)
		fail(reader, -ENOMEM);
	inflateEnd(&stream);
}

/*
 * ImageMagick's form, which others adopted: a name and a size on lines of their own, then
 * hexadecimal.
 */
static void decode_profile(struct reader *reader, struct bytes *out, struct slice text)
{
	char pair[3] = "";

	for (int line = 0; line < 3; line++)
		skip_past(&text, '\n');
	while (text.size >= 2) {
		uint8_t *byte;

		if (!isxdigit(*text.data)) {
			take_slice(&text, 1);
			continue;
		}
		slice_take(&text, pair, 2);
		byte = reserve(reader, out, 1);
		if (!byte)
			return;
		*byte = strtoul(pair, NULL, 16);
	}
}

/* Some programs wrap IPTC in resources here, and some do not. */
static void parse_iptc_profile(struct reader *reader, struct slice data)
{
	parse_resources(reader, data);
	parse_iptc(reader, data);
}

static void read_png_text(struct reader *reader, const uint8_t *type, uint64_t at, uint64_t size)
{
	static const struct {
		const char *name;
		metadata_parser *parse;
		bool hexadecimal;
	} texts[] = {
		{ .name = "XML:com.adobe.xmp", .parse = parse_xmp },
		{ .name = "Raw profile type xmp", .parse = parse_xmp, .hexadecimal = true },
		{ .name = "Raw profile type iptc",
		  .parse = parse_iptc_profile,
		  .hexadecimal = true },
		{ .name = "Raw profile type 8bim", .parse = parse_resources, .hexadecimal = true },
	};
	struct bytes chunk = { 0 }, inflated = { 0 }, profile = { 0 };
	bool compressed = *type == 'z';
	char name[32] = "";
	struct slice text;
	size_t i = 0;

	read_at(reader, at, name, sizeof(name) - 1);
	while (strcmp(name, texts[i].name) != 0)
		if (++i == ARRAY_SIZE(texts))
			return;
	load(reader, &chunk, at, size);
	text = bytes_slice(&chunk);
	skip_past(&text, '\0');
	if (*type == 'z')
		take_slice(&text, 1);
	if (*type == 'i') { /* a flag and a method, a language, and the name in that language */
		compressed = take_number(&text, 2) >> 8;
		skip_past(&text, '\0');
		skip_past(&text, '\0');
	}
	if (compressed) {
		decompress(reader, &inflated, text);
		text = bytes_slice(&inflated);
	}
	if (texts[i].hexadecimal) {
		decode_profile(reader, &profile, text);
		text = bytes_slice(&profile);
	}
	texts[i].parse(reader, text);
	bytes_release(&profile);
	bytes_release(&inflated);
	bytes_release(&chunk);
}

static void read_png(struct reader *reader, uint64_t at)
{
	while (step(reader, at)) {
		uint8_t head[8], *type = head + 4;
		uint64_t size;

		read_at(reader, at, head, sizeof(head));
		size = decode_number(head, 4, true);
		at += sizeof(head);
		if (!memcmp(type, "IEND", 4))
			break;
		if (!memcmp(type, "eXIf", 4))
			read_tiff(reader, at);
		else if (!memcmp(type, "iTXt", 4) || !memcmp(type, "zTXt", 4) ||
			 !memcmp(type, "tEXt", 4))
			read_png_text(reader, type, at, size);
		at += size + 4;
	}
}

static void read_webp(struct reader *reader, uint64_t at)
{
	while (step(reader, at)) {
		uint8_t head[8 + sizeof(JPEG_EXIF)];
		uint64_t size;

		read_at(reader, at, head, sizeof(head));
		size = decode_number(head + 4, 4, false);
		at += 8;
		if (!memcmp(head, "XMP ", 4))
			parse_part(reader, parse_xmp, at, size);
		else if (!memcmp(head, "EXIF", 4))
			read_tiff(reader, at + (head[8] == 'E' ? sizeof(JPEG_EXIF) : 0));
		at += size + size % 2;
	}
}

/* The contents of the next box of @type among @boxes, or nothing. */
static struct slice take_box(struct slice *boxes, const char *type)
{
	while (boxes->size >= 8) {
		uint64_t size = take_number(boxes, 4);
		bool wanted = !memcmp(take_slice(boxes, 4).data, type, 4);
		struct slice contents =
			take_slice(boxes, size == 1 ? take_number(boxes, 8) - 16 : size - 8);

		if (wanted)
			return contents;
	}
	return (struct slice){ 0 };
}

/*
 * Add the item @id to @out, by the "iloc" box in @meta. Returns where in the file it starts, or 0.
 */
static uint64_t load_item(struct reader *reader, struct bytes *out, struct slice meta, uint64_t id)
{
	struct slice rest = meta, inline_data = take_box(&rest, "idat"),
		     table = take_box(&meta, "iloc");
	uint64_t version = take_number(&table, 4) >> 24, widths = take_number(&table, 2), start = 0;
	size_t id_size = version < 2 ? 2 : 4;

	take_number(&table, id_size); /* how many there are */
	while (table.size && step(reader, 0)) {
		bool wanted = take_number(&table, id_size) == id;
		bool is_inline = version && (take_number(&table, 2) & 15);
		uint64_t base;

		take_number(&table, 2);
		base = take_number(&table, widths >> 4 & 15);
		for (uint64_t extents = take_number(&table, 2); extents && step(reader, 0);
		     extents--) {
			uint64_t offset, size;

			take_number(&table, version ? widths & 15 : 0);
			offset = base + take_number(&table, widths >> 12);
			size = take_number(&table, widths >> 8 & 15);
			if (wanted && is_inline) {
				struct slice part = inline_data;
				void *room;

				take_slice(&part, offset);
				room = reserve(reader, out, MIN(size, part.size));
				if (room)
					memcpy(room, part.data, MIN(size, part.size));
			} else if (wanted) {
				load(reader, out, offset, size);
				start = start ?: offset;
			}
		}
	}
	return start;
}

/* HEIF's "meta" box lists items, among them XMP and EXIF. */
static void parse_items(struct reader *reader, struct slice meta)
{
	struct slice rest, entries;

	take_slice(&meta, 4);
	rest = meta;
	entries = take_box(&rest, "iinf");
	take_number(&entries, take_number(&entries, 4) >> 24 ? 4 : 2);
	while (entries.size >= 8 && step(reader, 0)) {
		struct slice entry = take_box(&entries, "infe");
		uint64_t id = take_number(&entry, take_number(&entry, 4) >> 24 > 2 ? 4 : 2);
		struct bytes item = { 0 };

		take_number(&entry, 2);
		if (take_prefix(&entry, "Exif", 4)) {
			uint64_t start = load_item(reader, &item, meta, id);

			if (start)
				read_tiff(reader, start + 4 + number_at(reader, start, 4, true));
		} else if (take_prefix(&entry, "mime", 4)) {
			skip_past(&entry, '\0');
			if (take_prefix(&entry, "application/rdf+xml",
					strlen("application/rdf+xml")))
				load_item(reader, &item, meta, id);
			parse_xmp(reader, bytes_slice(&item));
		}
		bytes_release(&item);
	}
}

/* HEIC, AVIF and Canon's CR3. */
static void read_boxes(struct reader *reader, uint64_t at)
{
	while (step(reader, at)) {
		uint8_t head[8 + 16];
		uint64_t size, header = 8;

		read_at(reader, at, head, sizeof(head));
		size = decode_number(head, 4, true) ?: reader->size - at;
		if (size == 1) {
			size = decode_number(head + 8, 8, true);
			header = 16;
		}
		if (size < header || size > reader->size - at)
			break;
		if (!memcmp(head + 4, "meta", 4))
			parse_part(reader, parse_items, at + header, size - header);
		else if (!memcmp(head + 4, "uuid" CR3_XMP_UUID, sizeof(head) - 4))
			parse_part(reader, parse_xmp, at + sizeof(head), size - sizeof(head));
		at += size;
	}
}

/* Fujifilm's RAF has its metadata in a JPEG, whose offset is at @at. */
static void read_raf(struct reader *reader, uint64_t at)
{
	read_jpeg(reader, number_at(reader, at, 4, true));
}

/* Where the next @text ends, or the file's size. */
static uint64_t scan_past(struct reader *reader, uint64_t at, const char *text)
{
	size_t length = strlen(text);
	char block[4 * KIB];

	for (; step(reader, at); at += sizeof(block) - length) {
		const char *found;

		read_at(reader, at, block, sizeof(block));
		found = memmem(block, sizeof(block), text, length);
		if (found)
			return at + (found - block) + length;
	}
	return reader->size;
}

/* For GIF and the rarer RAW formats: XMP is made to be found in a file of unknown structure. */
static void scan_for_packets(struct reader *reader, uint64_t at)
{
	static const char opening[] = "<x:xmpmeta";

	while ((at = scan_past(reader, at, opening)) < reader->size) {
		uint64_t start = at - strlen(opening);

		at = scan_past(reader, at, "</x:xmpmeta>");
		parse_part(reader, parse_xmp, start, at - start);
	}
}

static void read_container(struct reader *reader)
{
	static const struct {
		const char *signature;
		size_t offset; /* of the signature */
		void (*read)(struct reader *reader, uint64_t at);
		uint64_t start;
	} containers[] = {
		{ .signature = "\xff\xd8\xff", .read = read_jpeg, .start = 2 },
		{ .signature = "\x89PNG", .read = read_png, .start = 8 },
		{ .signature = "WEBP", .offset = 8, .read = read_webp, .start = 12 },
		{ .signature = "ftyp", .offset = 4, .read = read_boxes },
		{ .signature = "FUJIFILM", .read = read_raf, .start = 84 },
		{ .signature = "HEAPCCDR", .offset = 6, .read = scan_for_packets },
		{ .signature = "II", .read = read_tiff },
		{ .signature = "MM", .read = read_tiff },
		{ .signature = "", .read = scan_for_packets },
	};
	char head[16];
	size_t i = 0;

	read_at(reader, 0, head, sizeof(head));
	while (strncmp(head + containers[i].offset, containers[i].signature,
		       strlen(containers[i].signature)) != 0)
		i++;
	containers[i].read(reader, containers[i].start);
}

int embedded_read(struct embedded *embedded, const char *photo, struct error *err)
{
	struct reader reader = { .found = embedded };
	size_t size;

	reader.fd = file_open_regular(photo, &size, err);
	if (reader.fd < 0)
		return reader.fd;
	reader.size = size;
	read_container(&reader);
	close(reader.fd);
	if (reader.status == -EFBIG)
		return error_set(err, -EFBIG, "%s: its metadata is over the limit of %zu MiB",
				 photo, EMBEDDED_SIZE_LIMIT / MIB);
	return reader.status ? error_code(err, reader.status, "%s", photo) : 0;
}

void embedded_release(struct embedded *embedded)
{
	word_list_release(&embedded->packets);
	word_list_release(&embedded->keywords);
}
