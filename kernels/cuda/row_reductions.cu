// SPDX-License-Identifier: MIT
/* Layers that reduce a row of channels. Each row has a warp, whose lanes all return together. */
#include "kernels/cuda/common.h"

#define ROWS_PER_BLOCK 4
#define ALL_LANES 0xffffffffU

static inline __host__ __device__ size_t rows_of(const struct cuda_call *call)
{
	return (size_t)call->batch * call->shape.height * call->shape.width;
}

HELPER size_t this_row(void)
{
	return (size_t)blockIdx.x * ROWS_PER_BLOCK + threadIdx.y;
}

HELPER float warp_sum(float value)
{
	for (int distance = WARP / 2; distance; distance /= 2)
		value += __shfl_xor_sync(ALL_LANES, value, distance);
	return value;
}

HELPER float warp_max(float value)
{
	for (int distance = WARP / 2; distance; distance /= 2)
		value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
	return value;
}

/* The second and third passes find the row in the first-level cache. */
static __global__ void layer_norm(struct cuda_call call)
{
	unsigned int count = call.shape.channels, span = span_of(&call), first = threadIdx.x * span;
	float mean = 0, variance = 0, gain, x[PACK], weight[PACK], bias[PACK];
	const half *in;

	if (this_row() >= rows_of(&call))
		return;
	in = (const half *)call.in + this_row() * count;
	for (unsigned int at = first; at < count; at += WARP * span) {
		load(x, in, at, span, 0);
		for (int i = 0; i < PACK; i++)
			mean += x[i];
	}
	mean = warp_sum(mean) / (float)count;
	for (unsigned int at = first; at < count; at += WARP * span) {
		load(x, in, at, span, 0);
		for (unsigned int i = 0; i < PACK; i++)
			variance += i < span ? (x[i] - mean) * (x[i] - mean) : 0;
	}
	gain = 1 / sqrtf(warp_sum(variance) / (float)count + call.epsilon);
	for (unsigned int at = first; at < count; at += WARP * span) {
		load(x, in, at, span, 0);
		load(weight, call.weight, at, span, 1);
		load(bias, call.bias, at, span, 0);
		for (int i = 0; i < PACK; i++)
			x[i] = (x[i] - mean) * gain * weight[i] + bias[i];
		store((half *)call.out + this_row() * count, at, span, x);
	}
}

HELPER float logit(const struct cuda_call *call, int index)
{
	return ((const float *)call->in)[this_row() * call->in_shape.channels + index] +
		(call->bias ? from_half(call->bias[index]) : 0);
}

/* The logarithm of the softmax's denominator. */
HELPER float log_total(const struct cuda_call *call)
{
	float largest = -INFINITY, total = 0;

	for (int i = (int)threadIdx.x; i < call->shape.channels; i += WARP)
		largest = fmaxf(largest, logit(call, i));
	largest = warp_max(largest);
	for (int i = (int)threadIdx.x; i < call->shape.channels; i += WARP)
		total += expf(logit(call, i) - largest);
	return largest + logf(warp_sum(total));
}

static __global__ void softmax(struct cuda_call call)
{
	float shift;

	if (this_row() >= rows_of(&call))
		return;
	shift = log_total(&call);
	for (int i = (int)threadIdx.x; i < call.in_shape.channels; i += WARP)
		((half *)call.out)[this_row() * call.in_shape.channels + i] =
			to_half(i < call.shape.channels ? expf(logit(&call, i) - shift) : 0);
}

/* Each round finds the best class after the last round's. Of equals, the first comes first. */
static __global__ void top(struct cuda_call call)
{
	float shift, previous = INFINITY;
	int previous_index = -1;

	if (this_row() >= rows_of(&call))
		return;
	shift = log_total(&call);
	for (int rank = 0; rank < call.kept; rank++) {
		struct cuda_label *label =
			(struct cuda_label *)call.out + this_row() * call.kept + rank;
		float best = -INFINITY;
		int index = 0;

		for (int i = (int)threadIdx.x; i < call.shape.channels; i += WARP) {
			float x = logit(&call, i);

			if (x > best && (x < previous || (x == previous && i > previous_index))) {
				best = x;
				index = i;
			}
		}
		previous = warp_max(best);
		/* A float holds any class's index exactly. */
		previous_index = (int)-warp_max(best == previous ? -(float)index : -0x1p24f);
		if (!threadIdx.x) {
			label->index = previous_index;
			label->score = call.independent ? 1 / (1 + expf(-previous)) :
							  expf(previous - shift);
		}
	}
}

void cuda_launch_row_reductions(const struct cuda_call *call, void *stream)
{
	dim3 grid = { blocks_for(rows_of(call), ROWS_PER_BLOCK), 1, 1 };
	dim3 block = { WARP, ROWS_PER_BLOCK, 1 };

	if (call->kernel == CUDA_LAYER_NORM)
		LAUNCH(layer_norm, grid, block, stream, call);
	else if (call->kernel == CUDA_SOFTMAX)
		LAUNCH(softmax, grid, block, stream, call);
	else
		LAUNCH(top, grid, block, stream, call);
}
