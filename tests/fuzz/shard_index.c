// SPDX-License-Identifier: MIT
/* The input is the index of a sharded model. It must name only plain files beside it, each once. */
#include "tests/fuzz/fuzz.h"

#include "model/config/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct word_list shards = { 0 };
	struct error err;
	int ret = config_parse_shards(&shards, (const char *)data, size, &err);

	require(ret || shards.count);
	for (size_t i = 0; !ret && i < shards.count; i++) {
		const char *name = shards.words[i];

		require(*name && *name != '.' && !strpbrk(name, "/\\?#% \n"));
		require(!i || strcmp(shards.words[i - 1], name) < 0);
	}
	word_list_release(&shards);
	return 0;
}
