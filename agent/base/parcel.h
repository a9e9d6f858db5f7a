/* SPDX-License-Identifier: MIT */
/* What hosts say to each other: a JSON object with a "kind", and any bulk beside it as bytes. */
#pragma once

#include <jansson.h>

#include "base/bytes.h"
#include "base/error.h"

/* A peer has broken the protocol, which trying again will not mend. */
#define ERROR_MALFORMED (-EPROTO)

/* Starts zeroed. Numbers in @data are little-endian, and @data is aligned as malloc() aligns. */
struct parcel {
	json_t *fields;
	struct bytes data;
};

void parcel_release(struct parcel *parcel);

/* Never NULL. */
const char *parcel_kind(const struct parcel *parcel);

/* As json_unpack(), but failing with ERROR_MALFORMED. Strings last as long as @fields. */
int fields_unpack(const json_t *fields, struct error *err, const char *format, ...);

#define error_malformed(err, what) error_set(err, ERROR_MALFORMED, "a malformed message: %s", what)
