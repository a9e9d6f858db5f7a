// SPDX-License-Identifier: MIT
#include "base/bytes.h"

#include <stdlib.h>
#include <string.h>

void *bytes_extend(struct bytes *bytes, size_t size)
{
	bytes->failed |= size > SIZE_MAX / 4 - bytes->size;
	if (!bytes->failed && (!bytes->data || bytes->size + size > bytes->room)) {
		size_t room = MAX(bytes->size + size, bytes->room + bytes->room / 2 + 64);
		uint8_t *data = realloc(bytes->data, room);

		if (data)
			*bytes = (struct bytes){ .data = data, .size = bytes->size, .room = room };
		bytes->failed = !data;
	}
	if (bytes->failed)
		return NULL;
	bytes->size += size;
	return bytes->data + bytes->size - size;
}

void bytes_add(struct bytes *bytes, const void *data, size_t size)
{
	void *added = bytes_extend(bytes, size);

	if (added && size)
		memcpy(added, data, size);
}

void bytes_release(struct bytes *bytes)
{
	free(bytes->data);
	*bytes = (struct bytes){ 0 };
}

bool slice_take(struct slice *slice, void *out, size_t size)
{
	if (size > slice->size)
		return false;
	if (out && size)
		memcpy(out, slice->data, size);
	if (size)
		*slice = (struct slice){ .data = slice->data + size, .size = slice->size - size };
	return true;
}

struct slice slice_take_up_to(struct slice *slice, uint64_t size)
{
	struct slice taken = { .data = slice->data, .size = MIN(size, slice->size) };

	slice_take(slice, NULL, taken.size);
	return taken;
}

uint64_t slice_take_big_endian(struct slice *slice, size_t size)
{
	struct slice taken = slice_take_up_to(slice, size);

	return taken.size == size ? read_big_endian(taken.data, size) : 0;
}

bool slice_take_prefix(struct slice *slice, const char *prefix, size_t size)
{
	return slice->size >= size && !memcmp(slice->data, prefix, size) &&
		slice_take(slice, NULL, size);
}

uint64_t read_big_endian(const uint8_t *data, size_t size)
{
	uint64_t number = 0;

	for (size_t i = 0; i < size; i++)
		number = number << 8 | data[i];
	return number;
}
