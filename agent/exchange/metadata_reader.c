// SPDX-License-Identifier: MIT
#include "exchange/metadata_reader.h"

#include <endian.h>
#include <string.h>

#include "base/file.h"

#define STEP_LIMIT 1000000 /* segments, chunks or boxes in one file */

void metadata_fail(struct metadata_reader *reader, int status)
{
	reader->status = reader->status ?: status;
}

bool metadata_may_step(struct metadata_reader *reader, uint64_t offset)
{
	return !reader->status && offset < reader->size && reader->steps++ < STEP_LIMIT;
}

void metadata_read(struct metadata_reader *reader, uint64_t offset, void *data, size_t size)
{
	memset(data, 0, size);
	if (!reader->status && offset < reader->size)
		metadata_fail(reader,
			      file_read_at(reader->fd, data, MIN(size, reader->size - offset),
					   (off_t)offset));
}

uint64_t metadata_number(struct metadata_reader *reader, uint64_t offset, size_t size,
			 bool big_endian)
{
	uint64_t number = 0;

	metadata_read(reader, offset, &number, size);
	return big_endian ? read_big_endian((const uint8_t *)&number, size) : le64toh(number);
}

void *metadata_reserve(struct metadata_reader *reader, struct bytes *out, uint64_t size)
{
	void *room;

	if (size > METADATA_SIZE_LIMIT - reader->loaded)
		metadata_fail(reader, -EFBIG);
	if (reader->status || !size)
		return NULL;
	reader->loaded += size;
	room = bytes_extend(out, size);
	if (!room)
		metadata_fail(reader, -ENOMEM);
	return room;
}

void metadata_load(struct metadata_reader *reader, struct bytes *out, uint64_t offset,
		   uint64_t size)
{
	void *room;

	if (offset > reader->size || size > reader->size - offset)
		return;
	room = metadata_reserve(reader, out, size);
	if (room)
		metadata_read(reader, offset, room, size);
}

void metadata_parse_part(struct metadata_reader *reader, metadata_parser *parse, uint64_t offset,
			 uint64_t size)
{
	struct bytes data = { 0 };

	metadata_load(reader, &data, offset, size);
	parse(reader, bytes_slice(&data));
	bytes_release(&data);
}
