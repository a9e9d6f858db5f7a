// SPDX-License-Identifier: MIT
#include "kernels/cpu/f32.h"

#ifdef __x86_64__
#define TARGET "avx512f,fma,bmi,popcnt"
#define LANES 16
#define REGISTERS 32
#define INTRINSIC(name) _mm512_##name
#include "kernels/cpu/f32/table.h"
#endif

const struct f32_kernels *f32_avx512(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("bmi"))
		return &table;
#endif
	return NULL;
}
