/* SPDX-License-Identifier: MIT */
/* A growing run of bytes, and a view that is read from the front. */
#pragma once

#include "base/macros.h"

/* Starts zeroed. Once memory has run out, @failed stays set and nothing more is added. */
struct bytes {
	uint8_t *data;
	size_t size, room;
	bool failed;
};

/* Returns the @size new bytes, which hold anything, or NULL. @data may move. */
void *bytes_extend(struct bytes *bytes, size_t size);
void bytes_add(struct bytes *bytes, const void *data, size_t size);
void bytes_release(struct bytes *bytes);

struct slice {
	const uint8_t *data;
	size_t size;
};

static inline struct slice bytes_slice(const struct bytes *bytes)
{
	return (struct slice){ .data = bytes->data, .size = bytes->size };
}

/*
 * Take @size bytes off the front, and copy them to @out unless it is NULL. False if there are
 * fewer.
 */
bool slice_take(struct slice *slice, void *out, size_t size);

/* Take off @size bytes, or all that there are, and return them. */
struct slice slice_take_up_to(struct slice *slice, uint64_t size);

/* Take off a big-endian number. If @slice is too short, it is emptied and the number is 0. */
uint64_t slice_take_big_endian(struct slice *slice, size_t size);

/* Take off @prefix, if @slice starts with it. */
bool slice_take_prefix(struct slice *slice, const char *prefix, size_t size);

uint64_t read_big_endian(const uint8_t *data, size_t size);
