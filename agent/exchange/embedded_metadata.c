// SPDX-License-Identifier: MIT
#include "exchange/embedded_metadata.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "exchange/metadata_blocks.h"

#define SCAN_BLOCK (64 * KIB)

#define JPEG_XMP "http://ns.adobe.com/xap/1.0/"
#define JPEG_EXTENDED_XMP "http://ns.adobe.com/xmp/extension/"
#define JPEG_PHOTOSHOP "Photoshop 3.0"
#define JPEG_EXIF "Exif\0"
#define CR3_XMP_UUID "\xbe\x7a\xcf\xcb\x97\xa9\x42\xe8\x9c\x71\x99\x94\x91\xe3\xaf\xac"

/* Take off the text up to and with the next @end. */
static void skip_past(struct slice *slice, char end)
{
	const uint8_t *found = slice->size ? memchr(slice->data, end, slice->size) : NULL;

	slice_take_up_to(slice, found ? (size_t)(found + 1 - slice->data) : slice->size);
}

/* Resources and extended XMP that are too large for one segment go on in the next of their kind. */
static void read_jpeg(struct metadata_reader *reader, uint64_t at)
{
	struct bytes resources = { 0 }, extended = { 0 };
	const size_t extended_header = sizeof(JPEG_EXTENDED_XMP) + 32 + 4 + 4;

	while (metadata_may_step(reader, at)) {
		uint8_t head[4 + sizeof(JPEG_EXTENDED_XMP)];
		struct slice name = { .data = head + 4, .size = sizeof(head) - 4 };
		uint64_t end;

		metadata_read(reader, at, head, sizeof(head));
		if (head[0] != 0xff || head[1] == 0xff || head[1] == 0xd8 || !head[1]) {
			at++; /* padding, the start marker, or stray bytes that decoders skip too */
			continue;
		}
		if (head[1] == 0xda || head[1] == 0xd9)
			break;
		end = at + 2 + read_big_endian(head + 2, 2);
		at += 4;
		if (slice_take_prefix(&name, JPEG_EXIF, sizeof(JPEG_EXIF)))
			block_read_tiff(reader, at + sizeof(JPEG_EXIF));
		else if (slice_take_prefix(&name, JPEG_XMP, sizeof(JPEG_XMP)))
			metadata_parse_part(reader, block_parse_xmp, at + sizeof(JPEG_XMP),
					    end - at - sizeof(JPEG_XMP));
		else if (slice_take_prefix(&name, JPEG_EXTENDED_XMP, sizeof(JPEG_EXTENDED_XMP)))
			metadata_load(reader, &extended, at + extended_header,
				      end - at - extended_header);
		else if (slice_take_prefix(&name, JPEG_PHOTOSHOP, sizeof(JPEG_PHOTOSHOP)))
			metadata_load(reader, &resources, at + sizeof(JPEG_PHOTOSHOP),
				      end - at - sizeof(JPEG_PHOTOSHOP));
		at = end;
	}
	block_parse_xmp(reader, bytes_slice(&extended));
	block_parse_resources(reader, bytes_slice(&resources));
	bytes_release(&extended);
	bytes_release(&resources);
}

static void decompress(struct metadata_reader *reader, struct bytes *out, struct slice data)
{
	z_stream stream = { .next_in = (Bytef *)data.data, .avail_in = data.size };
	int ret = inflateInit(&stream);

	while (ret == Z_OK) {
		stream.next_out = metadata_reserve(reader, out, SCAN_BLOCK);
		if (!stream.next_out)
			break;
		stream.avail_out = SCAN_BLOCK;
		ret = inflate(&stream, Z_NO_FLUSH);
		out->size -= stream.avail_out;
	}
	if (ret == Z_MEM_ERROR)
		metadata_fail(reader, -ENOMEM);
	inflateEnd(&stream);
}

/*
 * ImageMagick's form, which others adopted: a name and a size on lines of their own, then
 * hexadecimal.
 */
static void decode_profile(struct metadata_reader *reader, struct bytes *out, struct slice text)
{
	char pair[3] = "";

	for (int line = 0; line < 3; line++)
		skip_past(&text, '\n');
	while (text.size >= 2) {
		uint8_t *byte;

		if (!isxdigit(*text.data)) {
			slice_take_up_to(&text, 1);
			continue;
		}
		slice_take(&text, pair, 2);
		byte = metadata_reserve(reader, out, 1);
		if (!byte)
			return;
		*byte = strtoul(pair, NULL, 16);
	}
}

/* Some programs wrap IPTC in resources here, and some do not. */
static void parse_iptc_profile(struct metadata_reader *reader, struct slice data)
{
	block_parse_resources(reader, data);
	block_parse_iptc(reader, data);
}

static void read_png_text(struct metadata_reader *reader, const uint8_t *type, uint64_t at,
			  uint64_t size)
{
	static const struct {
		const char *name;
		metadata_parser *parse;
		bool hexadecimal;
	} texts[] = {
		{ .name = "XML:com.adobe.xmp", .parse = block_parse_xmp },
		{ .name = "Raw profile type xmp", .parse = block_parse_xmp, .hexadecimal = true },
		{ .name = "Raw profile type iptc",
		  .parse = parse_iptc_profile,
		  .hexadecimal = true },
		{ .name = "Raw profile type 8bim",
		  .parse = block_parse_resources,
		  .hexadecimal = true },
	};
	struct bytes chunk = { 0 }, inflated = { 0 }, profile = { 0 };
	bool compressed = *type == 'z';
	char name[32] = "";
	struct slice text;
	size_t i = 0;

	metadata_read(reader, at, name, sizeof(name) - 1);
	while (strcmp(name, texts[i].name) != 0)
		if (++i == ARRAY_SIZE(texts))
			return;
	metadata_load(reader, &chunk, at, size);
	text = bytes_slice(&chunk);
	skip_past(&text, '\0');
	if (*type == 'z')
		slice_take_up_to(&text, 1);
	if (*type == 'i') { /* a flag and a method, a language, and the name in that language */
		compressed = slice_take_big_endian(&text, 2) >> 8;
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

static void read_png(struct metadata_reader *reader, uint64_t at)
{
	while (metadata_may_step(reader, at)) {
		uint8_t head[8], *type = head + 4;
		uint64_t size;

		metadata_read(reader, at, head, sizeof(head));
		size = read_big_endian(head, 4);
		at += sizeof(head);
		if (!memcmp(type, "IEND", 4))
			break;
		if (!memcmp(type, "eXIf", 4))
			block_read_tiff(reader, at);
		else if (!memcmp(type, "iTXt", 4) || !memcmp(type, "zTXt", 4) ||
			 !memcmp(type, "tEXt", 4))
			read_png_text(reader, type, at, size);
		at += size + 4;
	}
}

static void read_webp(struct metadata_reader *reader, uint64_t at)
{
	while (metadata_may_step(reader, at)) {
		uint8_t head[8 + sizeof(JPEG_EXIF)];
		uint64_t size;

		metadata_read(reader, at, head, sizeof(head));
		size = metadata_number(reader, at + 4, 4, false);
		at += 8;
		if (!memcmp(head, "XMP ", 4))
			metadata_parse_part(reader, block_parse_xmp, at, size);
		else if (!memcmp(head, "EXIF", 4))
			block_read_tiff(reader, at + (head[8] == 'E' ? sizeof(JPEG_EXIF) : 0));
		at += size + size % 2;
	}
}

/* The contents of the next box of @type among @boxes, or nothing. */
static struct slice take_box(struct slice *boxes, const char *type)
{
	while (boxes->size >= 8) {
		uint64_t size = slice_take_big_endian(boxes, 4);
		bool wanted = !memcmp(slice_take_up_to(boxes, 4).data, type, 4);
		struct slice contents = slice_take_up_to(
			boxes, size == 1 ? slice_take_big_endian(boxes, 8) - 16 : size - 8);

		if (wanted)
			return contents;
	}
	return (struct slice){ 0 };
}

/*
 * Add the item @id to @out, by the "iloc" box in @meta. Returns where in the file it starts, or 0.
 */
static uint64_t load_item(struct metadata_reader *reader, struct bytes *out, struct slice meta,
			  uint64_t id)
{
	struct slice rest = meta, inline_data = take_box(&rest, "idat"),
		     table = take_box(&meta, "iloc");
	uint64_t version = slice_take_big_endian(&table, 4) >> 24,
		 widths = slice_take_big_endian(&table, 2), start = 0;
	size_t id_size = version < 2 ? 2 : 4;

	slice_take_big_endian(&table, id_size); /* how many there are */
	while (table.size && metadata_may_step(reader, 0)) {
		bool wanted = slice_take_big_endian(&table, id_size) == id;
		bool is_inline = version && (slice_take_big_endian(&table, 2) & 15);
		uint64_t base;

		slice_take_big_endian(&table, 2);
		base = slice_take_big_endian(&table, widths >> 4 & 15);
		for (uint64_t extents = slice_take_big_endian(&table, 2);
		     extents && metadata_may_step(reader, 0); extents--) {
			uint64_t offset, size;

			slice_take_big_endian(&table, version ? widths & 15 : 0);
			offset = base + slice_take_big_endian(&table, widths >> 12);
			size = slice_take_big_endian(&table, widths >> 8 & 15);
			if (wanted && is_inline) {
				struct slice part = inline_data;
				void *room;

				slice_take_up_to(&part, offset);
				room = metadata_reserve(reader, out, MIN(size, part.size));
				if (room)
					memcpy(room, part.data, MIN(size, part.size));
			} else if (wanted) {
				metadata_load(reader, out, offset, size);
				start = start ?: offset;
			}
		}
	}
	return start;
}

/* HEIF's "meta" box lists items, among them XMP and EXIF. */
static void parse_items(struct metadata_reader *reader, struct slice meta)
{
	struct slice rest, entries;

	slice_take_up_to(&meta, 4);
	rest = meta;
	entries = take_box(&rest, "iinf");
	slice_take_big_endian(&entries, slice_take_big_endian(&entries, 4) >> 24 ? 4 : 2);
	while (entries.size >= 8 && metadata_may_step(reader, 0)) {
		struct slice entry = take_box(&entries, "infe");
		uint64_t id = slice_take_big_endian(
			&entry, slice_take_big_endian(&entry, 4) >> 24 > 2 ? 4 : 2);
		struct bytes item = { 0 };

		slice_take_big_endian(&entry, 2);
		if (slice_take_prefix(&entry, "Exif", 4)) {
			uint64_t start = load_item(reader, &item, meta, id);

			if (start)
				block_read_tiff(reader,
						start + 4 +
							metadata_number(reader, start, 4, true));
		} else if (slice_take_prefix(&entry, "mime", 4)) {
			skip_past(&entry, '\0');
			if (slice_take_prefix(&entry, "application/rdf+xml",
					      strlen("application/rdf+xml")))
				load_item(reader, &item, meta, id);
			block_parse_xmp(reader, bytes_slice(&item));
		}
		bytes_release(&item);
	}
}

/* HEIC, AVIF and Canon's CR3. */
static void read_boxes(struct metadata_reader *reader, uint64_t at)
{
	while (metadata_may_step(reader, at)) {
		uint8_t head[8 + 16];
		uint64_t size, header = 8;

		metadata_read(reader, at, head, sizeof(head));
		size = read_big_endian(head, 4) ?: reader->size - at;
		if (size == 1) {
			size = read_big_endian(head + 8, 8);
			header = 16;
		}
		if (size < header || size > reader->size - at)
			break;
		if (!memcmp(head + 4, "meta", 4))
			metadata_parse_part(reader, parse_items, at + header, size - header);
		else if (!memcmp(head + 4, "uuid" CR3_XMP_UUID, sizeof(head) - 4))
			metadata_parse_part(reader, block_parse_xmp, at + sizeof(head),
					    size - sizeof(head));
		at += size;
	}
}

/* Fujifilm's RAF has its metadata in a JPEG, whose offset is at @at. */
static void read_raf(struct metadata_reader *reader, uint64_t at)
{
	read_jpeg(reader, metadata_number(reader, at, 4, true));
}

/* Where the next @text ends, or the file's size. */
static uint64_t scan_past(struct metadata_reader *reader, uint64_t at, const char *text)
{
	size_t length = strlen(text);
	char block[4 * KIB];

	for (; metadata_may_step(reader, at); at += sizeof(block) - length) {
		const char *found;

		metadata_read(reader, at, block, sizeof(block));
		found = memmem(block, sizeof(block), text, length);
		if (found)
			return at + (found - block) + length;
	}
	return reader->size;
}

/* For GIF and the rarer RAW formats: XMP is made to be found in a file of unknown structure. */
static void scan_for_packets(struct metadata_reader *reader, uint64_t at)
{
	static const char opening[] = "<x:xmpmeta";

	while ((at = scan_past(reader, at, opening)) < reader->size) {
		uint64_t start = at - strlen(opening);

		at = scan_past(reader, at, "</x:xmpmeta>");
		metadata_parse_part(reader, block_parse_xmp, start, at - start);
	}
}

static void read_container(struct metadata_reader *reader)
{
	static const struct {
		const char *signature;
		size_t offset; /* of the signature */
		void (*read)(struct metadata_reader *reader, uint64_t at);
		uint64_t start;
	} containers[] = {
		{ .signature = "\xff\xd8\xff", .read = read_jpeg, .start = 2 },
		{ .signature = "\x89PNG", .read = read_png, .start = 8 },
		{ .signature = "WEBP", .offset = 8, .read = read_webp, .start = 12 },
		{ .signature = "ftyp", .offset = 4, .read = read_boxes },
		{ .signature = "FUJIFILM", .read = read_raf, .start = 84 },
		{ .signature = "HEAPCCDR", .offset = 6, .read = scan_for_packets },
		{ .signature = "II", .read = block_read_tiff },
		{ .signature = "MM", .read = block_read_tiff },
		{ .signature = "", .read = scan_for_packets },
	};
	char head[16];
	size_t i = 0;

	metadata_read(reader, 0, head, sizeof(head));
	while (strncmp(head + containers[i].offset, containers[i].signature,
		       strlen(containers[i].signature)) != 0)
		i++;
	containers[i].read(reader, containers[i].start);
}

int embedded_read(struct word_list *packets, struct word_list *keywords, const char *photo,
		  struct error *err)
{
	struct metadata_reader reader = { .packets = packets, .keywords = keywords };
	size_t size;

	reader.fd = file_open_regular(photo, &size, err);
	if (reader.fd < 0)
		return reader.fd;
	reader.size = size;
	read_container(&reader);
	close(reader.fd);
	if (reader.status == -EFBIG)
		return error_set(err, -EFBIG, "%s: its metadata is over the limit of %zu MiB",
				 photo, METADATA_SIZE_LIMIT / MIB);
	return reader.status ? error_code(err, reader.status, "%s", photo) : 0;
}
