// SPDX-License-Identifier: MIT
#include "kernels/cpu/vector.h"

#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "kernels/cpu/activations.h"
#include "kernels/reference/half.h"

SIMD_KERNEL float cpu_dot(const float *a, const float *b, size_t count)
{
	float sum = 0;

#pragma omp simd reduction(+ : sum)
	for (size_t i = 0; i < count; i++)
		sum += a[i] * b[i];
	return sum;
}

SIMD_KERNEL float cpu_dot_two_bits(const float *values, const uint8_t *codes, size_t count)
{
	size_t size = count / 4;
	float sum = 0;

#pragma omp simd reduction(+ : sum)
	for (size_t i = 0; i < size; i++) {
		int32_t code = codes[i];

		sum += values[i] * (float)(code & 3) + values[size + i] * (float)(code >> 2 & 3) +
			(values[2 * size + i] * (float)(code >> 4 & 3) +
			 values[3 * size + i] * (float)(code >> 6));
	}
	return sum;
}

SIMD_KERNEL void cpu_hadamard(float *restrict values, float *restrict scratch, size_t count)
{
	/* In this order every pass is the same plain loop. */
	for (size_t span = 1; span < count; span *= 2) {
		for (size_t i = 0; i < count / 2; i++) {
			scratch[i] = values[2 * i] + values[2 * i + 1];
			scratch[count / 2 + i] = values[2 * i] - values[2 * i + 1];
		}
		memcpy(values, scratch, count * sizeof(*values));
	}
}

float cpu_length(const float *values, size_t count)
{
	return sqrtf(cpu_dot(values, values, count)) + 1e-20f;
}

SIMD_KERNEL void cpu_add_scaled(float *restrict out, const float *restrict in, float gain,
				size_t count)
{
	for (size_t i = 0; i < count; i++)
		out[i] += gain * in[i];
}

SIMD_KERNEL void cpu_softmax(float *values, size_t count)
{
	float largest = -INFINITY, total = 0;

#pragma omp simd reduction(max : largest)
	for (size_t i = 0; i < count; i++)
		largest = values[i] > largest ? values[i] : largest;
#pragma omp simd reduction(+ : total)
	for (size_t i = 0; i < count; i++) {
		values[i] = exp_negative(values[i] - largest);
		total += values[i];
	}
	total = 1 / total;
	for (size_t i = 0; i < count; i++)
		values[i] *= total;
}

SIMD_KERNEL void cpu_layer_norm(float *out, const float *in, struct shape shape, const float *scale,
				const float *bias, float epsilon)
{
	size_t count = shape.channels;

	for (size_t row = 0; row < shape_positions(shape); row++, in += count, out += count) {
		float mean = 0, variance = 0, gain;

#pragma omp simd reduction(+ : mean)
		for (size_t i = 0; i < count; i++)
			mean += in[i];
		mean /= (float)count;
#pragma omp simd reduction(+ : variance)
		for (size_t i = 0; i < count; i++)
			variance += (in[i] - mean) * (in[i] - mean);
		gain = 1 / sqrtf(variance / (float)count + epsilon);
		for (size_t i = 0; i < count; i++)
			out[i] = (in[i] - mean) * gain * scale[i] + bias[i];
	}
}

SIMD_KERNEL void cpu_curve(float *restrict out, const float *restrict in, size_t count,
			   enum curve curve)
{
	bool gates = curve == CURVE_SILU || curve == CURVE_HARD_SWISH;

	if (curve == CURVE_RELU6)
		for (size_t i = 0; i < count; i++)
			out[i] = relu6(in[i]);
	else if (curve == CURVE_TANH_GELU)
		for (size_t i = 0; i < count; i++)
			out[i] = tanh_gelu_gate(in[i]) * in[i];
	else if (curve == CURVE_SIGMOID || curve == CURVE_SILU)
		for (size_t i = 0; i < count; i++)
			out[i] = sigmoid(in[i]) * (gates ? in[i] : 1);
	else
		for (size_t i = 0; i < count; i++)
			out[i] = relu6(in[i] + 3) * (1 / 6.f) * (gates ? in[i] : 1);
}

SIMD_KERNEL void cpu_scale(float *restrict out, const float *restrict in, struct shape shape,
			   const float *restrict scale)
{
	for (size_t row = 0; row < shape_size(shape); row += shape.channels)
		for (int c = 0; c < shape.channels; c++)
			out[row + c] = in[row + c] * scale[c];
}

SIMD_KERNEL bool cpu_all_finite(const float *values, size_t count)
{
	float zero = 0;

	/* Zero times anything finite is zero; times the rest it is NaN. */
#pragma omp simd reduction(+ : zero)
	for (size_t i = 0; i < count; i++)
		zero += values[i] * 0;
	return zero == 0;
}

#ifdef __x86_64__
/* These two return how many values they converted. */
__attribute__((target("avx,f16c"))) static size_t to_half_f16c(half *out, const float *in,
							       size_t count)
{
	__m256 most = _mm256_set1_ps(HALF_MAX);
	size_t i;

	for (i = 0; i + 8 <= count; i += 8) {
		__m256 values = _mm256_max_ps(_mm256_min_ps(_mm256_loadu_ps(in + i), most), -most);

		_mm_storeu_si128((__m128i *)(out + i),
				 _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
	}
	return i;
}

__attribute__((target("avx,f16c"))) static size_t from_half_f16c(float *out, const half *in,
								 size_t count)
{
	size_t i;

	for (i = 0; i + 8 <= count; i += 8)
		_mm256_storeu_ps(out + i,
				 _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(in + i))));
	return i;
}
#endif

void cpu_to_half(half *out, const float *in, size_t count)
{
	size_t i = 0;

#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		i = to_half_f16c(out, in, count);
#endif
	for (; i < count; i++)
		out[i] = reference_to_half(in[i]);
}

void cpu_from_half(float *out, const half *in, size_t count)
{
	size_t i = 0;

#ifdef __x86_64__
	/* Every processor with AVX2 has F16C, which not every compiler can ask about. */
	if (__builtin_cpu_supports("avx2"))
		i = from_half_f16c(out, in, count);
#endif
	for (; i < count; i++)
		out[i] = reference_from_half(in[i]);
}
