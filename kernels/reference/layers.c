// SPDX-License-Identifier: MIT
#include "kernels/reference/layers.h"

#include <math.h>
#include <string.h>

/* The channels under tap (@dy, @dx) of the window at @position, or NULL in the padding. */
static const float *under_window(const float *in, struct shape in_shape, struct shape out_shape,
				 struct window window, size_t position, int dy, int dx)
{
	int y = (int)(position / out_shape.width) * window.stride - window.pad_y + dy;
	int x = (int)(position % out_shape.width) * window.stride - window.pad_x + dx;

	if (y < 0 || y >= in_shape.height || x < 0 || x >= in_shape.width)
		return NULL;
	return in + ((size_t)y * in_shape.width + x) * in_shape.channels;
}

void reference_convolution(float *out, struct shape out_shape, const float *in,
			   struct shape in_shape, const float *weights, const float *bias,
			   struct window window, int groups)
{
	size_t inputs = in_shape.channels / groups, outputs = out_shape.channels / groups;
	int taps = window.height * window.width;

	for (size_t i = 0; i < shape_size(out_shape); i++) {
		size_t channel = i % out_shape.channels, first = channel / outputs * inputs;
		const float *filter = weights + channel * inputs * taps;
		double sum = bias ? bias[channel] : 0;

		for (int tap = 0; tap < taps; tap++) {
			const float *pixel = under_window(in, in_shape, out_shape, window,
							  i / out_shape.channels,
							  tap / window.width, tap % window.width);

			for (size_t c = 0; pixel && c < inputs; c++)
				sum += (double)pixel[first + c] * filter[c * taps + tap];
		}
		out[i] = (float)sum;
	}
}

void reference_pool(float *out, struct shape out_shape, const float *in, struct shape in_shape,
		    struct window window, bool average)
{
	for (size_t i = 0; i < shape_size(out_shape); i++) {
		double sum = 0, largest = -INFINITY;
		int count = 0;

		for (int tap = 0; tap < window.height * window.width; tap++) {
			const float *pixel = under_window(in, in_shape, out_shape, window,
							  i / out_shape.channels,
							  tap / window.width, tap % window.width);

			if (!pixel)
				continue;
			sum += pixel[i % out_shape.channels];
			largest = fmax(largest, pixel[i % out_shape.channels]);
			count++;
		}
		if (window.counts_padding)
			count = window.height * window.width;
		out[i] = (float)(average ? sum / count : largest);
	}
}

void reference_batch_norm(float *out, const float *in, struct shape shape, const float *scale,
			  const float *bias, const float *mean, const float *variance,
			  float epsilon)
{
	for (size_t i = 0; i < shape_size(shape); i++) {
		size_t c = i % shape.channels;

		out[i] =
			(float)((in[i] - mean[c]) / sqrt((double)variance[c] + epsilon) * scale[c] +
				bias[c]);
	}
}

void reference_layer_norm(float *out, const float *in, struct shape shape, const float *scale,
			  const float *bias, float epsilon)
{
	for (size_t row = 0; row < shape_size(shape); row += shape.channels) {
		double mean = 0, variance = 0;

		for (int c = 0; c < shape.channels; c++)
			mean += (double)in[row + c] / shape.channels;
		for (int c = 0; c < shape.channels; c++)
			variance += (in[row + c] - mean) * (in[row + c] - mean) / shape.channels;
		for (int c = 0; c < shape.channels; c++)
			out[row + c] =
				(float)((in[row + c] - mean) / sqrt(variance + epsilon) * scale[c] +
					bias[c]);
	}
}

void reference_scale(float *out, const float *in, struct shape shape, const float *scale)
{
	for (size_t i = 0; i < shape_size(shape); i++)
		out[i] = in[i] * scale[i % shape.channels];
}

void reference_add(float *out, const float *a, const float *b, size_t count)
{
	for (size_t i = 0; i < count; i++)
		out[i] = a[i] + b[i];
}

void reference_relu(float *out, const float *in, size_t count)
{
	for (size_t i = 0; i < count; i++)
		out[i] = in[i] < 0 ? 0 : in[i];
}

void reference_gelu(float *out, const float *in, size_t count)
{
	for (size_t i = 0; i < count; i++)
		out[i] = (float)(0.5 * in[i] * (1 + erf(in[i] * M_SQRT1_2)));
}

void reference_curve(float *out, const float *in, size_t count, enum curve curve)
{
	for (size_t i = 0; i < count; i++) {
		double x = in[i], soft = 1 / (1 + exp(-x)), hard = fmin(fmax(x / 6 + 0.5, 0), 1);
		const double results[] = {
			[CURVE_RELU6] = fmin(fmax(x, 0), 6),
			[CURVE_SIGMOID] = soft,
			[CURVE_SILU] = x * soft,
			[CURVE_HARD_SIGMOID] = hard,
			[CURVE_HARD_SWISH] = x * hard,
			[CURVE_TANH_GELU] =
				x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))),
		};

		out[i] = (float)results[curve];
	}
}

void reference_concatenate(float *out, struct shape shape, const float *a, int a_channels,
			   const float *b)
{
	size_t b_channels = shape.channels - a_channels;

	for (size_t at = 0; at < shape_positions(shape); at++, out += shape.channels) {
		memcpy(out, a + at * a_channels, a_channels * sizeof(*out));
		memcpy(out + a_channels, b + at * b_channels, b_channels * sizeof(*out));
	}
}

void reference_slice(float *out, struct shape shape, const float *in, int in_channels, int first)
{
	for (size_t at = 0; at < shape_positions(shape); at++, out += shape.channels)
		memcpy(out, in + at * in_channels + first, shape.channels * sizeof(*out));
}

void reference_shuffle(float *out, const float *in, struct shape shape, int groups)
{
	size_t each = shape.channels / groups;

	for (size_t row = 0; row < shape_size(shape); row += shape.channels)
		for (int group = 0; group < groups; group++)
			for (size_t c = 0; c < each; c++)
				out[row + c * groups + group] = *in++;
}

void reference_softmax(float *values, size_t count)
{
	double largest = -INFINITY, total = 0;

	for (size_t i = 0; i < count; i++)
		largest = fmax(largest, values[i]);
	for (size_t i = 0; i < count; i++)
		total += exp(values[i] - largest);
	for (size_t i = 0; i < count; i++)
		values[i] = (float)(exp(values[i] - largest) / total);
}

void reference_embed(float *out, struct shape shape, const float *patches, const float *token,
		     const float *positions)
{
	size_t first = token ? shape.channels : 0;

	reference_add(out, token, positions, first);
	reference_add(out + first, patches, positions + first, shape_size(shape) - first);
}

void reference_attention(float *out, const float *queries, const float *keys, const float *values,
			 struct shape shape, int heads, float *scratch)
{
	size_t tokens = shape_positions(shape), depth = shape.channels / heads;

	for (size_t at = 0; at < shape_size(shape); at += depth) {
		size_t head_start = at % shape.channels;

		for (size_t token = 0; token < tokens; token++) {
			const float *key = keys + token * shape.channels + head_start;
			double sum = 0;

			for (size_t d = 0; d < depth; d++)
				sum += (double)queries[at + d] * key[d];
			scratch[token] = (float)(sum / sqrt((double)depth));
		}
		reference_softmax(scratch, tokens);
		for (size_t d = 0; d < depth; d++) {
			double sum = 0;

			for (size_t token = 0; token < tokens; token++)
				sum += (double)scratch[token] *
					values[token * shape.channels + head_start + d];
			out[at + d] = (float)sum;
		}
	}
}
