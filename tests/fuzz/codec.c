// SPDX-License-Identifier: MIT
/* Whatever the codec accepts is in range, and comes back the same when it is sent again. */
#include "tests/fuzz/fuzz.h"

#include "tests/support/codec_sample.h"

static void check_values(const struct sample *sample)
{
	require(sample->small >= -3 && sample->small <= 100 && sample->first <= sample->last);
	require(sample->score >= 0 && sample->score <= 1 && isfinite(sample->seconds));
	require(*sample->path == '/' && sample->other && sample->run.size <= 4);
	require(strlen(sample->code) < sizeof(sample->code) && !strchr(sample->code, '!'));
	require(sample->item_count <= 3);
	for (size_t i = 0; i < sample->item_count; i++)
		require(strlen(sample->items[i].name) <= 8);
	for (size_t i = 0; i < sample->roots.count; i++)
		require(*sample->roots.words[i] == '/');
	for (size_t i = 0; i < sample->float_count; i++)
		require(isfinite(sample->floats[i]));
}

static void decode(struct slice input)
{
	struct bytes first = { 0 }, second = { 0 };
	struct memory_pool pool = { 0 };
	struct sample sample, again;
	struct error err;
	int ret = codec_take(&input, &sample_type, &sample, &pool, &err);

	require(!ret || ret == ERROR_MALFORMED);
	if (!ret) {
		check_values(&sample);
		codec_encode(&first, &sample_type, &sample);
		require(!codec_decode(bytes_slice(&first), &sample_type, &again, &pool, &err));
		codec_encode(&second, &sample_type, &again);
		require(first.size == second.size && !memcmp(first.data, second.data, first.size));
	}
	bytes_release(&first);
	bytes_release(&second);
	pool_release(&pool);
}

/* The input is tried as it is, and as bits to flip in a valid message, which gets past the tags. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct memory_pool pool = { 0 };
	struct sample sample = sample_make(&pool);
	struct bytes message = { 0 };
	uint8_t *exact;

	decode((struct slice){ .data = data, .size = size });
	codec_encode(&message, &sample_type, &sample);
	exact = pool_copy(&pool, message.data, message.size);
	for (size_t i = 0; i < MIN(size, message.size); i++)
		exact[i] ^= data[i];
	decode((struct slice){ .data = exact, .size = message.size });
	bytes_release(&message);
	pool_release(&pool);
	return 0;
}
