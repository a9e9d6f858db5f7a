// SPDX-License-Identifier: MIT
#include "catalog/maintenance/sqlite_pages.h"

#include <sqlite3.h>
#include <string.h>

#include "base/file.h"

#define FILE_MAGIC "SQLite format 3"
#define FILE_HEADER_SIZE 100
#define USUAL_PAGE_SIZE 4096
#define PAGE_NUMBER_SIZE 4

/* SQLite's own limit on a row. */
#define MAX_PAYLOAD 1000000000

enum page_type {
	INDEX_INTERIOR = 2,
	TABLE_INTERIOR = 5,
	INDEX_LEAF = 10,
	TABLE_LEAF = 13,
};

void btree_file_init(struct btree_file *file, int fd, size_t size)
{
	uint8_t header[FILE_HEADER_SIZE] = { 0 };
	uint32_t page_size;

	*file = (struct btree_file){ .fd = fd, .page_size = USUAL_PAGE_SIZE };
	file_read_at(fd, header, sizeof(header), 0);
	page_size = read_big_endian(header + 16, 2);
	if (page_size == 1)
		page_size = 65536;
	if (!memcmp(header, FILE_MAGIC, sizeof(FILE_MAGIC)) && page_size >= 512 &&
	    !(page_size & (page_size - 1))) {
		file->has_header = true;
		file->page_size = page_size;
		file->format = (int64_t)read_big_endian(header + 60, 4);
		file->application = (int64_t)read_big_endian(header + 68, 4);
	}
	file->page_count = MIN(size / file->page_size, INT32_MAX);
}

static bool read_from_page(const struct btree_file *file, uint32_t number, void *data,
			   size_t offset, size_t size)
{
	return number >= 1 && number <= file->page_count &&
		!file_read_at(file->fd, data, size,
			      (off_t)(number - 1) * file->page_size + (off_t)offset);
}

bool btree_read_page(struct btree_page *page, uint32_t number)
{
	uint8_t type;

	if (!read_from_page(page->file, number, page->data, 0, page->file->page_size))
		return false;
	page->header = number == 1 ? FILE_HEADER_SIZE : 0;
	type = page->data[page->header];
	page->is_index = type == INDEX_INTERIOR || type == INDEX_LEAF;
	page->is_leaf = type == INDEX_LEAF || type == TABLE_LEAF;
	if (!page->is_index && !page->is_leaf && type != TABLE_INTERIOR)
		return false;
	page->cell_count = read_big_endian(page->data + page->header + 3, 2);
	page->pointers = page->header + (page->is_leaf ? 8 : 12);
	return page->pointers + 2 * page->cell_count <= page->file->page_size;
}

/* From the start of a cell to the end of its page; empty if it is out of bounds. */
static struct slice find_cell(const struct btree_page *page, uint32_t cell)
{
	uint32_t offset = read_big_endian(page->data + page->pointers + (size_t)2 * cell, 2);

	if (offset < page->pointers + 2 * page->cell_count || offset >= page->file->page_size)
		return (struct slice){ 0 };
	return (struct slice){ .data = page->data + offset,
			       .size = page->file->page_size - offset };
}

uint32_t btree_child(const struct btree_page *page, uint32_t cell)
{
	struct slice bytes;

	if (cell == page->cell_count)
		return read_big_endian(page->data + page->header + 8, PAGE_NUMBER_SIZE);
	bytes = find_cell(page, cell);
	return bytes.size < PAGE_NUMBER_SIZE ? 0 : read_big_endian(bytes.data, PAGE_NUMBER_SIZE);
}

uint32_t btree_record_count(const struct btree_page *page)
{
	return page->is_leaf || page->is_index ? page->cell_count : 0;
}

/* Seven bits a byte, and all eight of a ninth. */
static bool take_varint(struct slice *from, uint64_t *number)
{
	uint8_t byte;

	*number = 0;
	for (int i = 0; slice_take(from, &byte, 1); i++) {
		*number = i == 8 ? *number << 8 | byte : *number << 7 | (byte & 0x7f);
		if (i == 8 || byte < 0x80)
			return true;
	}
	return false;
}

/* How much of a payload is in its cell. The rest is in a chain of overflow pages. */
static size_t local_size(const struct btree_page *page, size_t payload)
{
	size_t usable = page->file->page_size;
	size_t most = page->is_index ? (usable - 12) * 64 / 255 - 23 : usable - 35;
	size_t least = (usable - 12) * 32 / 255 - 23;
	size_t filling;

	if (payload <= most)
		return payload;
	filling = least + (payload - least) % (usable - PAGE_NUMBER_SIZE);
	return filling <= most ? filling : least;
}

static int read_overflow(const struct btree_file *file, uint32_t number, size_t size,
			 struct bytes *payload)
{
	while (payload->size < size) {
		size_t length = MIN(size - payload->size, file->page_size - PAGE_NUMBER_SIZE);
		void *part = bytes_extend(payload, length);
		uint8_t next[PAGE_NUMBER_SIZE];

		if (!part)
			return -ENOMEM;
		if (!read_from_page(file, number, next, 0, sizeof(next)) ||
		    !read_from_page(file, number, part, sizeof(next), length))
			return 0;
		number = read_big_endian(next, sizeof(next));
	}
	return !number;
}

static int read_payload(const struct btree_page *page, uint32_t cell, struct btree_record *record)
{
	const struct btree_file *file = page->file;
	struct slice bytes = find_cell(page, cell);
	uint64_t size, rowid = 0;
	size_t local;

	if (!page->is_leaf && !slice_take(&bytes, NULL, PAGE_NUMBER_SIZE))
		return 0;
	if (!take_varint(&bytes, &size) || (!page->is_index && !take_varint(&bytes, &rowid)))
		return 0;
	if (!size || size > MIN((uint64_t)file->page_count * file->page_size, MAX_PAYLOAD))
		return 0;
	local = local_size(page, size);
	if (bytes.size < local + (local < size ? PAGE_NUMBER_SIZE : 0))
		return 0;
	record->rowid = (int64_t)rowid;
	record->payload.size = 0;
	bytes_add(&record->payload, bytes.data, local);
	if (record->payload.failed)
		return -ENOMEM;
	if (local == size)
		return 1;
	return read_overflow(file, read_big_endian(bytes.data + local, PAGE_NUMBER_SIZE), size,
			     &record->payload);
}

/* Serial types: NULL, six sizes of integer, a double, the numbers 0 and 1; then blobs and texts. */
static bool take_value(struct slice *body, uint64_t serial, struct btree_value *value)
{
	static const uint8_t sizes[] = { 0, 1, 2, 3, 4, 6, 8, 8, 0, 0 };
	uint64_t size, bits;

	if (serial == 10 || serial == 11)
		return false;
	size = serial < ARRAY_SIZE(sizes) ? sizes[serial] : (serial - 12) / 2;
	*value = (struct btree_value){ .bytes = { .data = body->data, .size = size } };
	if (!slice_take(body, NULL, size))
		return false;
	if (serial >= 12) {
		value->type = serial % 2 ? SQLITE_TEXT : SQLITE_BLOB;
		return true;
	}
	bits = read_big_endian(value->bytes.data, size);
	if (size && size < 8 && (value->bytes.data[0] & 0x80))
		bits |= UINT64_MAX << (8 * size);
	memcpy(&value->real, &bits, sizeof(bits));
	value->integer = serial == 9 ? 1 : (int64_t)bits;
	value->type = SQLITE_INTEGER;
	if (serial == 0)
		value->type = SQLITE_NULL;
	if (serial == 7)
		value->type = SQLITE_FLOAT;
	return true;
}

int btree_read_record(const struct btree_page *page, uint32_t cell, struct btree_record *record)
{
	struct slice types, body;
	uint64_t header_size, serial;
	int ret;

	ret = read_payload(page, cell, record);
	if (ret <= 0)
		return ret;
	types = bytes_slice(&record->payload);
	body = types;
	if (!take_varint(&types, &header_size) || !slice_take(&body, NULL, header_size) ||
	    body.size > types.size)
		return 0;
	types.size -= body.size;
	for (record->count = 0; types.size; record->count++)
		if (record->count == BTREE_MAX_VALUES || !take_varint(&types, &serial) ||
		    !take_value(&body, serial, &record->values[record->count]))
			return 0;
	return record->count && !body.size;
}
