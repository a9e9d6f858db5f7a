/* SPDX-License-Identifier: MIT */
/* Descriptions of the structs that several operations send, and making JSON of their results. */
#pragma once

#include <jansson.h>

#include "base/struct_type.h"

extern const struct struct_type row_type, photo_facts_type, label_counts_type;

/* The name of a head that a user may teach, or of the base. */
int head_check_any_name(const char *name, struct error *err);

#define FIELD_HEAD(owner, member, ...) \
	FIELD_TEXT(owner, member, .check = head_check_any_name, __VA_ARGS__)

static inline bool digest_is_zero(const struct digest *digest)
{
	return digest_equal(digest, &(struct digest){ 0 });
}

/*
 * An object with a key for each field, but for byte runs and arrays of numbers. NULL for want of
 * memory.
 */
json_t *struct_to_json(const struct struct_type *type, const void *value);

/* As "2024-04-27T09:30:00Z", or "" if it is out of range. */
json_t *time_to_json(int64_t seconds);

/* Takes over @item. For want of memory, or if @item is NULL, *@list is released and set to NULL. */
void append_json(json_t **list, json_t *item);
