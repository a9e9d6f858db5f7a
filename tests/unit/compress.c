// SPDX-License-Identifier: MIT
#include "tests/support/unit.h"

#include <math.h>

#include "kernels/cpu/vector.h"
#include "train/compression/compress.h"

/* Each round adds the same lopsided matrix. Returns the share of the total that is still owed. */
static double send_rounds(struct compress_format format, float scale, int rounds)
{
	size_t count = format.rows * format.columns;
	float *matrix = calloc(2 * count, sizeof(float)), *sum = matrix + count;
	struct memory_pool memory = { 0 };
	struct compressor compressor;
	struct bytes message = { 0 };
	double total, owed;

	for (size_t i = 0; i < count; i++)
		matrix[i] = scale * (float)(0.001 + pow(2 * drand48() - 1, 9));
	total = (double)rounds * cpu_length(matrix, count);
	compressor_init(&compressor, format, 1, &memory);
	for (int round = 0; round < rounds; round++) {
		cpu_add_scaled(compressor.pending, matrix, 1, count);
		message.size = 0;
		ok(compressor_send(&compressor, &message, &err));
		assert_int_equal(message.size, compress_size(format));
		ok(compress_add(sum, format, bytes_slice(&message), &err));
	}
	owed = scale ? cpu_length(compressor.pending, count) : 0;
	cpu_add_scaled(sum, compressor.pending, 1, count);
	cpu_add_scaled(sum, matrix, (float)-rounds, count);
	assert_true(cpu_length(sum, count) <= (scale ? 1e-4 * total : total));
	pool_release(&memory);
	bytes_release(&message);
	free(matrix);
	return owed / total;
}

static void what_is_left_out_arrives_later(void **state)
{
	static const size_t shapes[][2] = { { 1, 1 },	{ 1, 33 },  { 700, 1 },
					    { 2, 513 }, { 32, 32 }, { 30, 171 } };
	static const float scales[] = { 0, 1e-10f, 1, 100 };

	srand48(1);
	for (int kind = 0; kind < COMPRESSION_COUNT; kind++) {
		for (size_t i = 0; i < ARRAY_SIZE(shapes) * ARRAY_SIZE(scales); i++) {
			const size_t *shape = shapes[i / ARRAY_SIZE(scales)];
			struct compress_format format = { .compression = kind,
							  .rows = shape[0],
							  .columns = shape[1] };
			float scale = scales[i % ARRAY_SIZE(scales)];

			assert_true(send_rounds(format, scale, 1) < 0.97);
			assert_true(send_rounds(format, scale, 100) < 0.07);
		}
	}
}

static void a_large_head_shrinks_as_promised(void **state)
{
	static const size_t ratios[COMPRESSION_COUNT] = { 1, 31, 102, 21 };

	for (int kind = 0; kind < COMPRESSION_COUNT; kind++) {
		struct compress_format format = { .compression = kind,
						  .rows = 100,
						  .columns = 2049 };

		assert_int_equal(sizeof(float[100][2049]) / compress_size(format), ratios[kind]);
	}
}

static void refuse(struct compress_format format, const uint8_t *data, size_t size)
{
	float sum[400] = { 0 }, zeros[400] = { 0 };

	assert_int_equal(
		compress_add(sum, format, (struct slice){ .data = data, .size = size }, &err),
		ERROR_MALFORMED);
	assert_memory_equal(sum, zeros, sizeof(sum));
}

static void bad_messages_change_nothing(void **state)
{
	static const float bad[] = { NAN, INFINITY, -1e20f };

	for (int kind = 0; kind < COMPRESSION_COUNT; kind++) {
		struct compress_format format = { .compression = kind, .rows = 20, .columns = 20 };
		struct memory_pool memory = { 0 };
		struct compressor compressor;
		struct bytes message = { 0 };
		size_t size = compress_size(format);

		compressor_init(&compressor, format, 1, &memory);
		for (int i = 0; i < 400; i++)
			compressor.pending[i] = (float)i;
		ok(compressor_send(&compressor, &message, &err));
		bytes_add(&message, "", 1);
		refuse(format, message.data, size - 1);
		refuse(format, message.data, size + 1);
		/* One flipped bit gives the bitmap too few values or too many. */
		for (size_t bit = 0; kind == COMPRESSION_TOP_K && bit < 256; bit++) {
			message.data[size - 1 - bit / 8] ^= 1 << bit % 8;
			refuse(format, message.data, size);
			message.data[size - 1 - bit / 8] ^= 1 << bit % 8;
		}
		if (kind == COMPRESSION_TOP_K) {
			message.data[4 * sizeof(float) + 255] |= 31; /* index 415 */
			refuse(format, message.data, size);
		}
		for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
			memcpy(message.data, &bad[i], sizeof(float));
			refuse(format, message.data, size);
			compressor.pending[7] = bad[i];
			assert_int_equal(compressor_send(&compressor, &message, &err), -ERANGE);
		}
		pool_release(&memory);
		bytes_release(&message);
	}
}

RUN_TESTS(cmocka_unit_test(what_is_left_out_arrives_later),
	  cmocka_unit_test(a_large_head_shrinks_as_promised),
	  cmocka_unit_test(bad_messages_change_nothing))
