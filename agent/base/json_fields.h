/* SPDX-License-Identifier: MIT */
/* Reading the fields of a JSON object from another host, such as a value in NATS. */
#pragma once

#include <jansson.h>

#include "base/struct_type.h"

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
