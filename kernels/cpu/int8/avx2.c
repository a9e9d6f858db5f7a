// SPDX-License-Identifier: MIT
#include "kernels/cpu/int8.h"

#ifdef __x86_64__
#define TARGET "avx2,fma"
#define LANES 8
#define INTRINSIC(name) _mm256_##name
#define HAS_VNNI 0
#include "kernels/cpu/int8/convolution.h"
#endif

const struct int8_kernels *int8_avx2(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
		return &table;
#endif
	return NULL;
}
