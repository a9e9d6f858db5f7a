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
	return (struct slice){ bytes->data, bytes->size };
}

/*
 * Take @size bytes off the front, and copy them to @out unless it is NULL. False if there are
 * fewer.
 */
bool slice_take(struct slice *slice, void *out, size_t size);
