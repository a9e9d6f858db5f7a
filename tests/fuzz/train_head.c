// SPDX-License-Identifier: MIT
/* The training of a head. The first byte picks the method, or tags. */
#include "tests/fuzz/training.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct train_options options = { .head = "h", .slices = 2, .memory = MIB, .pool = pool };

	if (size < 3)
		return 0;
	if (!catalog)
		prepare();
	options.method = data[0] % 2 ? METHOD_STATISTICS : METHOD_FEATURES;
	fault.has_tags = data[0] & 2;
	train_spoilt(&options, NULL, (struct slice){ .data = data + 1, .size = size - 1 });
	return 0;
}
