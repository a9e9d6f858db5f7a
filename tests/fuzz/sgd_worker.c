// SPDX-License-Identifier: MIT
/* Training by gradients, with damage to the tuner's message in one turn. */
#include "tests/fuzz/fuzz.h"

#include "tests/support/stores.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct loopback loopback = { .spoils_result = false };
	int ret;

	if (size < 2)
		return 0;
	ret = loopback_train_damaged(&loopback, (struct slice){ .data = data, .size = size }, 1);
	require(!loopback.shard_failed || ret == ERROR_MALFORMED);

	/* Once the steps have begun, whatever it agrees to answer is answered soundly. */
	if (!loopback.shard_failed && loopback.spoilt_turn > 3)
		require(loopback.turns == loopback.turn_limit);
	return 0;
}
