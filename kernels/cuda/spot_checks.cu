// SPDX-License-Identifier: MIT
/* Checking a library's routine: fill its operands, let it run, and work out some results again. */
#include "kernels/cuda/common.h"

#define BLOCK 256
#define SAMPLED_OUTPUTS 4096

/* Of the sizes that go into a result: some fp16 roundings, and cuBLASLt's approximate GELU. */
#define TOLERANCE 0.005f

/* From -1 to 1, and exact in fp16. */
HELPER float noise(unsigned int index, unsigned int seed)
{
	return (float)(scramble(index + seed * 0x55555555U) >> 22) / 512 - 1;
}

static __global__ void fill(struct cuda_call call)
{
	unsigned int at = thread_number();

	if (at < count_of(&call))
		((half *)call.out)[at] =
			call.accumulates ? to_half(noise(at, call.seed)) : HALF_NAN;
}

/* The first result, the last, and others all over. */
HELPER unsigned int sampled_output(const struct cuda_call *call)
{
	unsigned int count = count_of(call), spot = thread_number();

	return spot < 2 ? spot * (count - 1) : scramble(spot) % count;
}

HELPER void compare(const struct cuda_call *call, unsigned int at, float expected, float size)
{
	float got =
		call->f32_output ? ((const float *)call->other)[at] : from_half(call->other[at]);

	if (!(fabsf(got - expected) <= TOLERANCE * size))
		*(int *)call->out = 1;
}

/* Weights are [output channel][y][x][input channel of the group]. */
static __global__ void spot_check(struct cuda_call call)
{
	unsigned int at = sampled_output(&call);
	int channel = (int)(at % call.shape.channels),
	    inputs = call.in_shape.channels / call.groups;
	int first = channel / (call.shape.channels / call.groups) * inputs;
	int taps = call.window.height * call.window.width;
	float bias = call.bias ? from_half(call.bias[channel]) : 0, sum = 0, squares = 0, size;

	for (int tap = 0; tap < taps; tap++) {
		int position = under_window(&call, at / call.shape.channels,
					    tap / call.window.width, tap % call.window.width);

		for (int c = 0; position >= 0 && c < inputs; c++) {
			float term =
				from_half(
					((const half *)call.in)[position * call.in_shape.channels +
								first + c]) *
				from_half(call.weight[(channel * taps + tap) * inputs + c]);

			sum += term;
			squares += term * term;
		}
	}
	size = sqrtf(squares) + fabsf(sum) + fabsf(bias) + (call.accumulates ? 1 : 0.2f);
	sum = activate(call.activation, sum + bias + (call.accumulates ? noise(at, 0) : 0));
	compare(&call, at, sum, size);
}

/* The noise keeps scores small, so the softmax needs no shift. */
static __global__ void spot_check_attention(struct cuda_call call)
{
	unsigned int at = sampled_output(&call), channels = call.shape.channels;
	unsigned int size = count_of(&call) / call.batch, depth = channels / call.groups;
	const half *query = (const half *)call.in + at - at % depth;
	float total = 0, sum = 0, squares = 0;

	for (unsigned int row = 0; row < size; row += channels) {
		unsigned int value = at - at % size + row + at % channels;
		float score = 0, term;

		for (unsigned int d = 0; d < depth; d++)
			score += from_half(query[d]) *
				from_half(call.weight[value - at % depth + d]);
		score = expf(score / sqrtf((float)depth));
		term = score * from_half(call.bias[value]);
		total += score;
		sum += term;
		squares += term * term;
	}
	compare(&call, at, sum / total, (sqrtf(squares) + fabsf(sum)) / total);
}

void cuda_launch_spot_checks(const struct cuda_call *call, void *stream)
{
	dim3 all = { blocks_for(count_of(call), BLOCK), 1, 1 }, block = { BLOCK, 1, 1 };
	dim3 some = { all.x < SAMPLED_OUTPUTS / BLOCK ? all.x : SAMPLED_OUTPUTS / BLOCK, 1, 1 },
	     few = { 1, 1, 1 };

	if (call->kernel == CUDA_FILL)
		LAUNCH(fill, all, block, stream, call);
	else if (call->kernel == CUDA_SPOT_CHECK)
		LAUNCH(spot_check, some, block, stream, call);
	else
		LAUNCH(spot_check_attention, few, block, stream, call);
}
