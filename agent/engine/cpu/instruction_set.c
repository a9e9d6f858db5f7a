// SPDX-License-Identifier: MIT
#include "engine/cpu/instruction_set.h"

#include <stdlib.h>
#include <strings.h>

static const char *const names[] = {
	[INSTRUCTIONS_SSE41] = "sse4.1",
	[INSTRUCTIONS_AVX2] = "avx2",
	[INSTRUCTIONS_ALL] = "all",
};

int instructions_limit(struct error *err)
{
	const char *name = getenv("NDPIPE_CPU_ISA");

	if (!name || !*name)
		return INSTRUCTIONS_ALL;
	for (int i = 0; i < (int)ARRAY_SIZE(names); i++)
		if (!strcasecmp(name, names[i]))
			return i;
	return error_set(err, -EINVAL, "NDPIPE_CPU_ISA is \"%s\": set it to sse4.1, avx2 or all",
			 name);
}

const struct f32_kernels *instructions_f32(enum instructions limit)
{
	if (limit > INSTRUCTIONS_AVX2 && f32_avx512())
		return f32_avx512();
	return limit >= INSTRUCTIONS_AVX2 ? f32_avx2() : NULL;
}
