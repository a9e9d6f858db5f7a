// SPDX-License-Identifier: MIT
#include "base/encoding/base64.h"

#include <limits.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

json_t *base64_encode(const void *data, size_t size)
{
	uint8_t *text = size < INT_MAX / 2 ? malloc(4 * DIV_ROUND_UP(size, 3) + 1) : NULL;
	json_t *string = NULL;

	if (text)
		string = json_stringn((char *)text, EVP_EncodeBlock(text, data, (int)size));
	free(text);
	return string;
}

bool base64_decode(struct bytes *bytes, const char *text)
{
	size_t length = strlen(text), padding = length - strcspn(text, "=");
	uint8_t *data = length < INT_MAX ? bytes_extend(bytes, length / 4 * 3) : NULL;

	if (!data || length % 4 || padding > 2 ||
	    EVP_DecodeBlock(data, (const uint8_t *)text, (int)length) != (int)bytes->size)
		return false;
	bytes->size -= padding;
	return true;
}
