/* SPDX-License-Identifier: MIT */
/* Lossless packing of bytes drawn from one distribution, whose number both ends know. */
#pragma once

#include "base/struct_type.h"

/* Appends at most one byte more than @size. */
int packing_add(struct bytes *out, const uint8_t *data, size_t size, struct error *err);

/* Take exactly @size bytes' worth off the front of @in, or fail with ERROR_MALFORMED. */
int packing_take(struct slice *in, uint8_t *data, size_t size, struct error *err);
