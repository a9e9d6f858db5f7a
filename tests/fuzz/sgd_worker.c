// SPDX-License-Identifier: MIT
/* Two bytes choose the settings and a turn. The rest damages the tuner's message in that turn. */
#include "tests/fuzz/fuzz.h"

#include "tests/support/stores.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct loopback loopback = { .spoil = damage_bytes };
	struct slice damage;
	int ret;

	if (size < 2)
		return 0;
	damage = (struct slice){ .data = data + 2, .size = size - 2 };
	loopback.how = &damage;
	loopback.spoilt_turn = data[1] % 6;
	loopback.turn_limit = loopback.spoilt_turn + 1;
	ret = loopback_train(&loopback, data[0]);
	require(loopback.turns >= loopback.spoilt_turn);
	require(!loopback.shard_failed || ret == ERROR_MALFORMED);

	/* Once the steps have begun, whatever it agrees to answer is answered soundly. */
	if (!loopback.shard_failed && loopback.spoilt_turn > 3)
		require(loopback.turns == loopback.turn_limit);
	return 0;
}
