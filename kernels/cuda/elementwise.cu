// SPDX-License-Identifier: MIT
/* Layers in which each thread makes a few channels of one position. Memory bounds their speed. */
#include "kernels/cuda/common.h"

#define BLOCK 256

static __global__ void pointwise(struct cuda_call call)
{
	unsigned int span = span_of(&call), at = thread_number() * span;
	float x[PACK], weight[PACK], bias[PACK], other[PACK];

	if (at >= count_of(&call))
		return;
	load(x, (const half *)call.in, at, span, 0);
	load(weight, call.weight, at % call.shape.channels, span, 1);
	load(bias, call.bias, at % call.shape.channels, span, 0);
	load(other, call.other, at, span, 0);
	for (int i = 0; i < PACK; i++)
		x[i] = activate(call.activation, x[i] * weight[i] + bias[i] + other[i]);
	store(call.out, at, span, x);
}

HELPER float apply_curve(enum curve curve, float x)
{
	float hard = fminf(fmaxf(x / 6 + 0.5f, 0), 1);

	/* A bounded curve would hide the trace of an overflow. */
	if (!isfinite(x))
		return NAN;
	if (curve == CURVE_RELU6)
		return fminf(fmaxf(x, 0), 6);
	if (curve == CURVE_TANH_GELU)
		return x / (1 + expf(-x * (TANH_GELU_LINEAR + TANH_GELU_CUBIC * x * x)));
	if (curve == CURVE_SIGMOID || curve == CURVE_SILU)
		return (curve == CURVE_SILU ? x : 1) / (1 + expf(-x));
	return curve == CURVE_HARD_SWISH ? x * hard : hard;
}

static __global__ void curve(struct cuda_call call)
{
	unsigned int span = span_of(&call), at = thread_number() * span;
	float x[PACK];

	if (at >= count_of(&call))
		return;
	load(x, (const half *)call.in, at, span, 0);
	for (int i = 0; i < PACK; i++)
		x[i] = apply_curve(call.curve, x[i]);
	store(call.out, at, span, x);
}

static __global__ void gate(struct cuda_call call)
{
	unsigned int span = span_of(&call), at = thread_number() * span;
	unsigned int channels = call.shape.channels, size = count_of(&call) / call.batch;
	float x[PACK], gain[PACK];

	if (at >= count_of(&call))
		return;
	load(x, (const half *)call.in, at, span, 0);
	load(gain, call.other, at / size * channels + at % channels, span, 0);
	for (int i = 0; i < PACK; i++)
		x[i] *= gain[i];
	store(call.out, at, span, x);
}

static __global__ void pick_channels(struct cuda_call call)
{
	unsigned int span = span_of(&call), at = thread_number() * span;
	unsigned int channels = call.shape.channels, split = call.in_shape.channels;
	unsigned int position = at / channels, groups = call.groups;

	if (at >= count_of(&call))
		return;
	for (unsigned int c = at % channels; c < at % channels + span; c++) {
		unsigned int from =
			call.first_channel + c % groups * (channels / groups) + c / groups;

		((half *)call.out)[position * channels + c] = from < split ?
			((const half *)call.in)[position * split + from] :
			call.other[position * (channels - split) + from - split];
	}
}

/* Unlike fmaxf(), it keeps a NaN, which is the trace of an overflow. */
HELPER float larger(float a, float b)
{
	return a > b || isnan(a) ? a : b;
}

static __global__ void pool(struct cuda_call call)
{
	unsigned int span = span_of(&call), at = thread_number() * span;
	unsigned int channels = call.shape.channels;
	float result[PACK], x[PACK], taps = 0;

	if (at >= count_of(&call))
		return;
	load(result, NULL, 0, span, call.averages ? 0 : -INFINITY);
	for (int tap = 0; tap < call.window.height * call.window.width; tap++) {
		int position = under_window(&call, at / channels, tap / call.window.width,
					    tap % call.window.width);

		if (position < 0)
			continue;
		load(x, (const half *)call.in, position * channels + at % channels, span, 0);
		for (int i = 0; i < PACK; i++)
			result[i] = call.averages ? result[i] + x[i] : larger(result[i], x[i]);
		taps++;
	}
	if (call.window.counts_padding)
		taps = (float)(call.window.height * call.window.width);
	for (int i = 0; i < PACK; i++)
		result[i] /= call.averages ? taps : 1;
	store(call.out, at, span, result);
}

static __global__ void embed(struct cuda_call call)
{
	unsigned int span = span_of(&call), at = thread_number() * span;
	unsigned int channels = call.shape.channels, size = count_of(&call) / call.batch;
	float x[PACK], position[PACK];

	if (at >= count_of(&call))
		return;
	if (at % size < channels)
		load(x, call.weight, at % size, span, 0);
	else
		load(x, (const half *)call.in, at - (at / size + 1) * channels, span, 0);
	load(position, call.bias, at % size, span, 0);
	for (int i = 0; i < PACK; i++)
		x[i] += position[i];
	store(call.out, at, span, x);
}

void cuda_launch_elementwise(const struct cuda_call *call, void *stream)
{
	dim3 grid = { blocks_for(count_of(call) / span_of(call), BLOCK), 1, 1 };
	dim3 block = { BLOCK, 1, 1 };

	if (call->kernel == CUDA_POINTWISE)
		LAUNCH(pointwise, grid, block, stream, call);
	else if (call->kernel == CUDA_POOL)
		LAUNCH(pool, grid, block, stream, call);
	else if (call->kernel == CUDA_CURVE)
		LAUNCH(curve, grid, block, stream, call);
	else if (call->kernel == CUDA_GATE)
		LAUNCH(gate, grid, block, stream, call);
	else if (call->kernel == CUDA_CHANNELS)
		LAUNCH(pick_channels, grid, block, stream, call);
	else
		LAUNCH(embed, grid, block, stream, call);
}
