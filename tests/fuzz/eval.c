// SPDX-License-Identifier: MIT
/* Bits to flip in a store's evaluation: whatever is accepted merges into one that can be shown. */
#include "tests/fuzz/fuzz.h"

#include "ops/teach/eval.h"
#include "rpc/codec.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct class_name names[] = { { .name = "cat" }, { .name = "Cow" }, { .name = "dog" } };
	struct tally_cell cells[] = { { .photos = 2, .hits = 1 }, { .photos = 1, .hits = 1 } };
	struct confusion confusion = { .actual = 0, .predicted = 2, .photos = 1 };
	struct eval_result total,
		part = {
			.names = names,
			.name_count = ARRAY_SIZE(names),
			.tally = { .overall = { .photos = 3, .hits = 2 },
				   .cells = cells,
				   .class_count = ARRAY_SIZE(cells),
				   .confusions = &confusion,
				   .confusion_count = 1 },
		};
	struct memory_pool pool = { 0 };
	struct merge_input twice = { .results = (const void *[]){ &part, &part },
				     .count = 2,
				     .pool = &pool };
	struct bytes message = { 0 };
	struct error err;

	codec_encode(&message, eval_operation.result, &part);
	for (size_t i = 0; i < MIN(size, message.size); i++)
		message.data[i] ^= data[i];
	if (!codec_decode(bytes_slice(&message), eval_operation.result, &part, &pool, &err)) {
		require(!operation_merge(&eval_operation, &total, &twice, &err));
		require(total.tally.overall.hits <= total.tally.overall.photos);
		require(total.tally.class_count <= total.name_count);
		require(tally_mean_recall(&total.tally) <= 1);
		for (size_t i = 0; i < total.tally.confusion_count; i++)
			require(MAX(total.tally.confusions[i].actual,
				    total.tally.confusions[i].predicted) < total.name_count);
	}
	bytes_release(&message);
	pool_release(&pool);
	return 0;
}
