/* SPDX-License-Identifier: MIT */
/* Bytes within JSON. */
#pragma once

#include <jansson.h>

#include "base/bytes.h"

/* NULL for want of memory. */
json_t *base64_encode(const void *data, size_t size);

/* Into empty @bytes, which the caller releases either way. False if @text is not base64. */
bool base64_decode(struct bytes *bytes, const char *text);
