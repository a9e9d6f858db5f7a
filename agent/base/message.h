/* SPDX-License-Identifier: MIT */
/* What hosts say to each other: a JSON object with a "kind", and any bulk beside it as bytes. */
#pragma once

#include <jansson.h>

#include "base/struct_type.h"

/* Starts zeroed. Numbers in @data are little-endian, and @data is aligned as malloc() aligns. */
struct message {
	json_t *fields;
	struct bytes data;
};

void message_release(struct message *message);

/* Add @fields, which this takes over. It also fails if the data has run out of memory. */
int message_add(struct message *message, json_t *fields, struct error *err);

/* Never NULL. */
const char *message_kind(const struct message *message);

/* As json_unpack(), but failing with ERROR_MALFORMED. Strings last as long as @fields. */
int fields_unpack(const json_t *fields, struct error *err, const char *format, ...);

/* 0 or "" if there is no such field. */
static inline int64_t fields_number(const json_t *fields, const char *key)
{
	return json_integer_value(json_object_get(fields, key));
}

static inline const char *fields_text(const json_t *fields, const char *key)
{
	return json_string_value(json_object_get(fields, key)) ?: "";
}
