// SPDX-License-Identifier: MIT
#include "tests/fuzz/fuzz.h"

#include "image/hash_without_metadata.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	require(image_fingerprint((struct slice){ .data = data, .size = size }));
	return 0;
}
