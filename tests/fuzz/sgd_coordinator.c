// SPDX-License-Identifier: MIT
/* Two bytes choose the settings and a turn. The rest damages a store's answer in that turn. */
#include "tests/fuzz/fuzz.h"

#include "tests/support/stores.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct loopback loopback = { .spoil = damage_bytes, .spoils_result = true };
	struct slice damage;
	int ret;

	if (size < 2)
		return 0;
	damage = (struct slice){ .data = data + 2, .size = size - 2 };
	loopback.how = &damage;
	loopback.spoilt_turn = data[1] % 6;
	loopback.turn_limit = loopback.spoilt_turn + 5;
	ret = loopback_train(&loopback, data[0]);
	require(loopback.turns >= loopback.spoilt_turn);

	/* A lie about the features can ruin the round. A gradient that was accepted cannot. */
	if (loopback.turns == loopback.spoilt_turn)
		require(ret == ERROR_MALFORMED && !loopback.shard_failed);
	else
		require(loopback.turns == loopback.turn_limit || loopback.spoilt_turn < 3);
	return 0;
}
