// SPDX-License-Identifier: MIT
/* Two bytes choose the settings and a turn. The rest damages a store's answer in that turn. */
#include "tests/fuzz/fuzz.h"

#include "tests/support/stores.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct pair pair;
	int ret, turn;

	if (size < 2)
		return 0;
	turn = data[1] % 6;
	pair_start(&pair, data[0]);
	pair_advance(&pair, turn);
	require(!pair_answer(&pair));
	damage_bytes(&pair.answer, (struct slice){ data + 2, size - 2 });
	ret = pair_hear(&pair);
	require(!ret || ret == ERROR_MALFORMED);

	/* A lie about the features can ruin the round. A gradient that was accepted cannot. */
	for (int i = 0; i < 4; i++) {
		ret = pair_speak(&pair);
		ret = ret < 0 ? ret : pair_answer(&pair) ?: pair_hear(&pair);
		if (ret)
			break;
	}
	require(!ret || turn < 3);
	pair_release(&pair);
	return 0;
}
