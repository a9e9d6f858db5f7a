/* SPDX-License-Identifier: MIT */
/*
 * Enough of CUDA to compile our kernels as C and run them on the CPU, over their real grids. The
 * threads of a block take turns, each running until its next barrier. For one thread at a time.
 */
#pragma once

#include "kernels/cuda/call.h"
#include "kernels/reference/half.h"

#define __global__
#define __device__
#define __host__
#define __shared__ static

typedef struct {
	unsigned int x, y, z;
} dim3;

extern dim3 threadIdx, blockIdx, blockDim;

void __syncthreads(void);
float __shfl_xor_sync(unsigned int lanes, float value, int distance);

#define __ushort_as_half(value) (value)
#define __half_as_ushort(value) (value)
#define __half2float reference_from_half

/* Unlike the reference, it overflows to infinity and keeps NaN. */
static inline half __float2half_rn(float value)
{
	if (fabsf(value) < 65520)
		return reference_to_half(value);
	return isnan(value) ? 0x7fff : value < 0 ? 0xfc00 : 0x7c00;
}

static inline int min(int a, int b)
{
	return a < b ? a : b;
}

static inline int max(int a, int b)
{
	return a > b ? a : b;
}

void emulate(void (*kernel)(struct cuda_call), dim3 grid, dim3 block, const struct cuda_call *call);

#define LAUNCH(kernel, grid, block, stream, call) emulate(kernel, grid, block, call)
