// SPDX-License-Identifier: MIT
#include "kernels/cpu/backward.h"

#include "kernels/cpu/activations.h"

SIMD_KERNEL void cpu_relu_backward(float *restrict gradient, const float *restrict out,
				   size_t count)
{
	for (size_t i = 0; i < count; i++)
		gradient[i] = out[i] > 0 ? gradient[i] : 0;
}

/* The normal density, but for its factor. It stops short of the denormal numbers. */
SIMD_INLINE float bell(float x)
{
	float square = x * x;

	return exp_negative(square < 80 ? -0.5f * square : -40);
}

/* The normal distribution, by Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7. */
SIMD_INLINE float normal_below(float x)
{
	float t = 1 / (fabsf(x) * (float)(0.3275911 * M_SQRT1_2) + 1);
	float tail = (t * 1.061405429f - 1.453152027f) * t + 1.421413741f;

	tail = ((tail * t - 0.284496736f) * t + 0.254829592f) * t * 0.5f * bell(x);
	return x < 0 ? tail : 1 - tail;
}

SIMD_KERNEL void cpu_gelu(float *restrict out, const float *restrict in, size_t count)
{
	for (size_t i = 0; i < count; i++)
		out[i] = in[i] * normal_below(in[i]);
}

SIMD_KERNEL void cpu_gelu_backward(float *restrict in_gradient, const float *restrict gradient,
				   const float *restrict in, size_t count)
{
	const float density = (float)(0.5 * M_2_SQRTPI * M_SQRT1_2);

	for (size_t i = 0; i < count; i++)
		in_gradient[i] +=
			gradient[i] * (normal_below(in[i]) + in[i] * density * bell(in[i]));
}

SIMD_INLINE float tanh_gelu_slope(float x)
{
	float gate = tanh_gelu_gate(x);

	return gate + x * gate * (1 - gate) * (TANH_GELU_LINEAR + 3 * TANH_GELU_CUBIC * x * x);
}

SIMD_KERNEL void cpu_curve_backward(float *restrict in_gradient, const float *restrict gradient,
				    const float *restrict in, size_t count, enum curve curve)
{
	bool soft = curve == CURVE_SIGMOID || curve == CURVE_SILU;
	bool gates = curve == CURVE_SILU || curve == CURVE_HARD_SWISH;

	if (curve == CURVE_TANH_GELU) {
		for (size_t i = 0; i < count; i++)
			in_gradient[i] += gradient[i] * tanh_gelu_slope(in[i]);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		float x = in[i], gate = soft ? sigmoid(x) : relu6(x + 3) * (1 / 6.f);
		float slope = soft ? gate * (1 - gate) : (fabsf(x) < 3 ? 1 / 6.f : 0);

		if (curve == CURVE_RELU6)
			slope = x > 0 && x < 6 ? 1 : 0;
		in_gradient[i] += gradient[i] * (gates ? gate + x * slope : slope);
	}
}

SIMD_KERNEL void cpu_add_gated(float *restrict out, const float *restrict in,
			       const float *restrict gains, struct shape shape)
{
	for (size_t row = 0; row < shape_size(shape); row += shape.channels)
		for (int c = 0; c < shape.channels; c++)
			out[row + c] += in[row + c] * gains[c];
}

SIMD_KERNEL void cpu_add_positions(float *restrict sums, const float *restrict in,
				   struct shape shape)
{
	for (size_t row = 0; row < shape_size(shape); row += shape.channels)
		for (int c = 0; c < shape.channels; c++)
			sums[c] += in[row + c];
}

SIMD_KERNEL void cpu_add_products(float *restrict sums, const float *a, const float *b,
				  struct shape shape)
{
	for (size_t row = 0; row < shape_size(shape); row += shape.channels)
		for (int c = 0; c < shape.channels; c++)
			sums[c] += a[row + c] * b[row + c];
}

SIMD_KERNEL void cpu_layer_norm_backward(float *restrict in_gradient,
					 float *restrict scale_gradient, const float *gradient,
					 const float *in, struct shape shape, const float *scale,
					 float epsilon)
{
	size_t count = shape.channels;

	for (size_t row = 0; row < shape_size(shape); row += count) {
		const float *x = in + row, *slope = gradient + row;
		float mean = 0, variance = 0, along_mean = 0, along_input = 0, gain;

#pragma omp simd reduction(+ : mean)
		for (size_t i = 0; i < count; i++)
			mean += x[i];
		mean /= (float)count;
#pragma omp simd reduction(+ : variance, along_mean, along_input)
		for (size_t i = 0; i < count; i++) {
			variance += (x[i] - mean) * (x[i] - mean);
			along_mean += slope[i] * scale[i];
			along_input += slope[i] * scale[i] * (x[i] - mean);
		}
		gain = 1 / sqrtf(variance / (float)count + epsilon);
		along_mean /= (float)count;
		along_input *= gain * gain / (float)count;
		for (size_t i = 0; i < count; i++)
			scale_gradient[i] += slope[i] * (x[i] - mean) * gain;
		if (!in_gradient)
			continue;
		for (size_t i = 0; i < count; i++)
			in_gradient[row + i] += gain *
				(slope[i] * scale[i] - along_mean - (x[i] - mean) * along_input);
	}
}

SIMD_KERNEL void cpu_softmax_backward(float *restrict gradient, const float *restrict out,
				      size_t count, float gain)
{
	float mean = 0;

#pragma omp simd reduction(+ : mean)
	for (size_t i = 0; i < count; i++)
		mean += gradient[i] * out[i];
	for (size_t i = 0; i < count; i++)
		gradient[i] = gain * out[i] * (gradient[i] - mean);
}

SIMD_KERNEL void cpu_flush_tiny(float *values, size_t count)
{
	for (size_t i = 0; i < count; i++)
		values[i] = fabsf(values[i]) < 1e-20f ? 0 : values[i];
}
