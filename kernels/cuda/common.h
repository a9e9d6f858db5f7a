/* SPDX-License-Identifier: MIT */
/* What the kernels share. They are also valid C, so that tests can run them on the CPU. */
#pragma once

#include <math.h>

#include "kernels/cuda/call.h"

#ifdef __CUDACC__
#define CUDA_NO_HALF
#include <cuda_fp16.h>

#define LAUNCH(kernel, grid, block, stream, call) \
	kernel<<<grid, block, 0, (cudaStream_t)(stream)>>>(*(call))
#endif

#define WARP 32
#define HELPER static inline __device__

static inline unsigned int blocks_for(size_t count, unsigned int each)
{
	return (unsigned int)((count + each - 1) / each);
}

/* Of the values in the output. */
static inline __host__ __device__ unsigned int count_of(const struct cuda_call *call)
{
	return (unsigned int)call->batch * call->shape.height * call->shape.width *
		call->shape.channels;
}

HELPER float from_half(half value)
{
	return __half2float(__ushort_as_half(value));
}

/* What does not fit becomes infinite, so that the host finds out. */
HELPER half to_half(float value)
{
	return __half_as_ushort(__float2half_rn(value));
}

#define PACK 8

/* What one instruction loads. */
struct __attribute__((aligned(16), may_alias)) pack {
	half values[PACK];
};

/* The channels that a thread takes. */
static inline __host__ __device__ unsigned int span_of(const struct cuda_call *call)
{
	return call->shape.channels % PACK ? 1 : PACK;
}

/* An absent tensor holds @otherwise everywhere. */
HELPER void load(float *values, const half *tensor, unsigned int at, unsigned int span,
		 float otherwise)
{
	struct pack pack = { { 0 } };

	if (tensor && span == PACK)
		pack = *(const struct pack *)(tensor + at);
	else if (tensor)
		pack.values[0] = tensor[at];
	for (int i = 0; i < PACK; i++)
		values[i] = tensor ? from_half(pack.values[i]) : otherwise;
}

HELPER void store(void *tensor, unsigned int at, unsigned int span, const float *values)
{
	struct pack pack;

	for (int i = 0; i < PACK; i++)
		pack.values[i] = to_half(values[i]);
	if (span == PACK)
		*(struct pack *)((half *)tensor + at) = pack;
	else
		((half *)tensor)[at] = pack.values[0];
}

HELPER float activate(enum cuda_activation activation, float x)
{
	if (activation == CUDA_GELU)
		return 0.5f * x * (1 + erff(x * 0.70710678f));
	return activation == CUDA_RELU && x < 0 ? 0 : x;
}

HELPER unsigned int thread_number(void)
{
	return blockIdx.x * blockDim.x + threadIdx.x;
}

/* Neighbouring numbers give unrelated bits. */
HELPER uint32_t scramble(uint32_t x)
{
	x = (x + 1) * 0x9e3779b1U;
	x = (x ^ x >> 15) * 0x9e3779b1U;
	return x ^ x >> 13;
}

/* The position under a tap of the window of output @position, or -1 in the padding. */
HELPER int under_window(const struct cuda_call *call, unsigned int position, int dy, int dx)
{
	int row = (int)(position / call->shape.width), item = row / call->shape.height;
	int y = row % call->shape.height * call->window.stride - call->window.pad_y + dy;
	int x = (int)(position % call->shape.width) * call->window.stride - call->window.pad_x + dx;

	if (y < 0 || y >= call->in_shape.height || x < 0 || x >= call->in_shape.width)
		return -1;
	return (item * call->in_shape.height + y) * call->in_shape.width + x;
}
