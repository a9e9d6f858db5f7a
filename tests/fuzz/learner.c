// SPDX-License-Identifier: MIT
/* Two bytes choose the settings and a turn. The rest damages the tuner's message in that turn. */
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
	damage_bytes(&pair.message, (struct slice){ data + 2, size - 2 });
	ret = pair_answer(&pair);
	require(!ret || ret == ERROR_MALFORMED);

	/* Once the steps have begun, whatever it agrees to answer is answered soundly. */
	if (!ret && turn > 3)
		require(!pair_hear(&pair));
	pair_release(&pair);
	return 0;
}
