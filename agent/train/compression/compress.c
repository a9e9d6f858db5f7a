// SPDX-License-Identifier: MIT
#include "train/compression/compress.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"
#include "train/compression/method.h"

const char *const compression_names[] = { "none", "sign", "topk", "powersgd", NULL };

static struct message_layout plain_lay_out(struct compress_format format)
{
	size_t count = format.rows * format.columns;

	return (struct message_layout){ .floats = count,
					.encode_work = 60 * (double)count,
					.add_work = 60 * (double)count };
}

static int plain_encode(struct compressor *compressor, float *floats, uint8_t *bytes,
			struct error *err)
{
	memcpy(floats, compressor->pending, compress_size(compressor->format));
	return 0;
}

static int plain_add(float *sum, float gain, struct compress_format format, const float *floats,
		     const uint8_t *bytes, struct error *err)
{
	cpu_add_scaled(sum, floats, gain, format.rows * format.columns);
	return 0;
}

static const struct compress_method plain_method = { .lay_out = plain_lay_out,
						     .encode = plain_encode,
						     .add = plain_add };

static const struct compress_method *const methods[COMPRESSION_COUNT] = {
	[COMPRESSION_NONE] = &plain_method,
	[COMPRESSION_SIGN] = &sign_method,
	[COMPRESSION_TOP_K] = &top_k_method,
	[COMPRESSION_POWER_SGD] = &power_sgd_method,
};

struct message_layout compress_lay_out(struct compress_format format)
{
	return methods[format.compression]->lay_out(format);
}

size_t compress_size(struct compress_format format)
{
	struct message_layout layout = compress_lay_out(format);

	return layout.floats * sizeof(float) + layout.bytes;
}

void compressor_init(struct compressor *compressor, struct compress_format format, uint64_t seed,
		     struct memory_pool *memory)
{
	size_t count = format.rows * format.columns + compress_lay_out(format).state;

	*compressor = (struct compressor){ .format = format, .seed = seed };
	compressor->pending = pool_calloc(memory, count, sizeof(float));
}

static bool within_limit(const float *values, size_t count)
{
	int beyond = 0;

#pragma omp simd reduction(| : beyond)
	for (size_t i = 0; i < count; i++)
		beyond |= !(fabsf(values[i]) <= COMPRESS_LIMIT);
	return !beyond;
}

int compressor_send(struct compressor *compressor, struct bytes *out, struct error *err)
{
	struct compress_format format = compressor->format;
	const struct compress_method *method = methods[format.compression];
	size_t size = compress_size(format), count = compress_lay_out(format).floats;
	bool in_range = within_limit(compressor->pending, format.rows * format.columns);
	float *floats = calloc(DIV_ROUND_UP(size, sizeof(float)), sizeof(float));
	int ret = 0;

	if (!floats)
		return error_memory(err);
	compressor->seed++;
	if (in_range)
		ret = method->encode(compressor, floats, (uint8_t *)(floats + count), err);
	if (ret)
		goto out;
	if (!in_range || !within_limit(floats, count)) {
		ret = error_set(err, -ERANGE, "the numbers to be sent are absurdly large");
		goto out;
	}
	bytes_add(out, floats, size);
	if (out->failed)
		ret = error_memory(err);
	else
		ret = method->add(compressor->pending, -1, format, floats,
				  (uint8_t *)(floats + count), err);
out:
	free(floats);
	return ret;
}

int compress_add(float *sum, struct compress_format format, struct slice message, struct error *err)
{
	size_t count = compress_lay_out(format).floats;
	float *floats;
	int ret;

	if (message.size != compress_size(format))
		return error_malformed(err, "a compressed matrix has the wrong size");
	floats = malloc(count * sizeof(float));
	if (!floats)
		return error_memory(err);
	slice_take(&message, floats, count * sizeof(float));
	if (within_limit(floats, count))
		ret = methods[format.compression]->add(sum, 1, format, floats, message.data, err);
	else
		ret = error_malformed(err, "a number is NaN, infinite or absurdly large");
	free(floats);
	return ret;
}
