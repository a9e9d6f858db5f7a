// SPDX-License-Identifier: MIT
#include "kernels/cpu/int8.h"

#ifdef __x86_64__
#define TARGET "avx512f,avx512bw,fma"
#define LANES 16
#define INTRINSIC(name) _mm512_##name
#define HAS_VNNI 0
#include "kernels/cpu/int8/convolution.h"
#endif

const struct int8_kernels *int8_avx512(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx512bw"))
		return &table;
#endif
	return NULL;
}
