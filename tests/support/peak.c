// SPDX-License-Identifier: MIT
/* Prints one core's most operations a second, in billions: with fp32, and with 8-bit products. */
#include <stdio.h>

#include "base/clock.h"
#include "base/macros.h"

#define TURNS 10000000
#define CHAINS 12

#define EACH_CHAIN(text) ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11\n" text "\n.endr\n"
#define DEFINE_LOOP(name, text)                                                                 \
	static void name(void)                                                                  \
	{                                                                                       \
		long turns = TURNS;                                                             \
                                                                                                \
		__asm__ volatile("vzeroall\n1:\n" EACH_CHAIN(text) "dec %0\njnz 1b\nvzeroupper" \
				 : "+r"(turns)::"xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", \
				   "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",   \
				   "xmm13", "xmm14", "xmm15");                                  \
	}

#ifdef __x86_64__
DEFINE_LOOP(floats_avx2, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\n")
DEFINE_LOOP(floats_avx512, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\n")
DEFINE_LOOP(bytes_vnni, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\n")
DEFINE_LOOP(bytes_avx2,
	    "vpmaddubsw %%ymm14, %%ymm15, %%ymm13\nvpmaddwd %%ymm14, %%ymm13, %%ymm13\n"
	    "vpaddd %%ymm13, %%ymm\\n, %%ymm\\n")

static double measure(void (*loop)(void), int products)
{
	double best = 0;

	for (int i = 0; i < 20; i++) {
		double start = clock_seconds(), rate;

		loop();
		rate = 2e-9 * TURNS * CHAINS * products / (clock_seconds() - start);
		best = MAX(best, rate);
	}
	return best;
}
#endif

int main(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
		printf("%.1f %.1f\n",
		       __builtin_cpu_supports("avx512f") ? measure(floats_avx512, 16) :
							   measure(floats_avx2, 8),
		       __builtin_cpu_supports("avx512vnni") ? measure(bytes_vnni, 64) :
							      measure(bytes_avx2, 32));
#endif
	return 0;
}
