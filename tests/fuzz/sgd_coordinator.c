// SPDX-License-Identifier: MIT
/* Training by gradients, with damage to a store's answer in one turn. */
#include "tests/fuzz/fuzz.h"

#include "tests/support/stores.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct loopback loopback = { .spoils_result = true };
	int ret;

	if (size < 2)
		return 0;
	ret = loopback_train_damaged(&loopback, (struct slice){ .data = data, .size = size }, 5);

	/* A lie about the features can ruin the round. A gradient that was accepted cannot. */
	if (loopback.turns == loopback.spoilt_turn)
		require(ret == ERROR_MALFORMED && !loopback.shard_failed);
	else
		require(loopback.turns == loopback.turn_limit || loopback.spoilt_turn < 3);
	return 0;
}
