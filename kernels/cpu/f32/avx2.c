// SPDX-License-Identifier: MIT
#include "kernels/cpu/f32.h"

#ifdef __x86_64__
#define TARGET "avx2,fma,bmi,popcnt"
#define LANES 8
#define REGISTERS 16
#define INTRINSIC(name) _mm256_##name
#include "kernels/cpu/f32/table.h"
#endif

const struct f32_kernels *f32_avx2(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
	    __builtin_cpu_supports("bmi"))
		return &table;
#endif
	return NULL;
}
