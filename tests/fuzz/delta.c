// SPDX-License-Identifier: MIT
/* The first byte is a count. The rest is unpacked; and then, as numbers, packed and unpacked. */
#include "tests/fuzz/fuzz.h"

#include "head/delta.h"
#include "kernels/cpu/vector.h"

static struct error err;

static void travel(const float *values, const float *base, size_t count)
{
	struct bytes bytes = { 0 };
	float back[UINT8_MAX];
	struct slice in;

	require(!delta_pack(&bytes, values, base, count, &err));
	in = bytes_slice(&bytes);
	require(!delta_unpack(&in, back, base, count, &err) && !in.size);
	require(!memcmp((void *)back, (const void *)values, count * sizeof(float)));
	bytes_release(&bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	float values[UINT8_MAX], base[UINT8_MAX];
	struct slice in = { .data = data, .size = size }, copy;
	half features[UINT8_MAX];
	uint8_t count;

	if (!slice_take(&in, &count, 1))
		return 0;
	for (int i = 0; i < count; i++)
		base[i] = (float)(i * i - 99);
	copy = in;
	if (!delta_unpack(&copy, values, count % 2 ? base : NULL, count, &err))
		require(cpu_all_finite(values, count));
	copy = in;
	if (!halves_unpack(&copy, features, count, &err))
		for (int i = 0; i < count; i++)
			require(half_is_finite(features[i]));

	if (!slice_take(&in, values, count * sizeof(float)) || !cpu_all_finite(values, count))
		return 0;
	slice_take(&in, base, count * sizeof(float));
	travel(values, cpu_all_finite(base, count) ? base : NULL, count);
	delta_round(values, count, WEIGHT_PRECISION);
	travel(values, cpu_all_finite(base, count) ? base : NULL, count);
	return 0;
}
