// SPDX-License-Identifier: MIT
/* Our CUDA kernels' own source, run on the CPU, beside the reference kernels. */
#include "tests/support/unit.h"

#include "head/head.h"
#include "image/scaler.h"
#include "kernels/reference/layers.h"
#include "kernels/reference/resize.h"
#include "tests/gpu/emulator.h"

#define BATCH 3

/* The same values both ways. Each has just its own size, so that ASan sees any overrun. */
struct values {
	size_t count;
	float *floats;
	half *halves;
};

static void *made[256];
static size_t made_count;

static void *take(size_t size)
{
	require(made_count < ARRAY_SIZE(made));
	return made[made_count++] = calloc(size, 1);
}

static void free_all(void)
{
	while (made_count)
		free(made[--made_count]);
}

static struct values noise(size_t count)
{
	struct values values = { .count = count,
				 .floats = take(count * sizeof(float)),
				 .halves = take(count * sizeof(half)) };

	for (size_t i = 0; i < count; i++) {
		values.halves[i] = reference_to_half((float)(4 * drand48() - 2));
		values.floats[i] = reference_from_half(values.halves[i]);
	}
	return values;
}

/* Within fp16's rounding. */
static void assert_agrees(struct values values)
{
	for (size_t i = 0; i < values.count; i++) {
		float got = reference_from_half(values.halves[i]), expected = values.floats[i];

		if (!(fabsf(got - expected) <= 6e-4f * fabsf(expected) + 1e-5f))
			fail_msg("value %zu is %g, not %g", i, got, expected);
	}
}

/* Even seeds have channels that are loaded eight at a time. */
static struct shape odd_shape(int seed)
{
	free_all();
	srand48(seed);
	return (struct shape){ .height = 3 + random_below(7),
			       .width = 3 + random_below(7),
			       .channels = seed % 2 ? 1 + 2 * random_below(35) :
						      8 + 8 * random_below(9) };
}

static void pointwise_matches(void **state)
{
	for (int seed = 0; seed < 12; seed++) {
		struct shape shape = odd_shape(seed),
			     all = { BATCH * shape.height, shape.width, shape.channels };
		struct values in = noise(shape_size(all)), other = noise(in.count),
			      out = noise(in.count);
		struct values weight = noise(shape.channels), bias = noise(shape.channels);
		struct cuda_call call = { .kernel = CUDA_POINTWISE,
					  .batch = BATCH,
					  .shape = shape,
					  .out = out.halves,
					  .in = in.halves,
					  .activation = seed % 3 };

		memcpy(out.floats, in.floats, in.count * sizeof(float));
		if (seed >= 6) {
			call.weight = weight.halves;
			call.bias = bias.halves;
			call.other = other.halves;
			for (size_t i = 0; i < in.count; i++)
				out.floats[i] = in.floats[i] * weight.floats[i % weight.count] +
					bias.floats[i % bias.count] + other.floats[i];
		}
		if (call.activation)
			(call.activation == CUDA_RELU ? reference_relu : reference_gelu)(
				out.floats, out.floats, out.count);
		cuda_launch(&call, NULL);
		assert_agrees(out);
	}
}

static void pooling_matches(void **state)
{
	for (int seed = 0; seed < 12; seed++) {
		struct shape from = odd_shape(seed);
		const struct window windows[] = { { 3, 3, 2, 1, 1 },
						  { 2, 2, 2 },
						  { from.height, from.width, 1 } };
		struct shape to = { .height = seed % 3 == 2 ? 1 : (from.height + 1) / 2,
				    .width = seed % 3 == 2 ? 1 : (from.width + 1) / 2,
				    .channels = from.channels };
		struct values in = noise(BATCH * shape_size(from)),
			      out = noise(BATCH * shape_size(to));
		struct cuda_call call = { .kernel = CUDA_POOL,
					  .batch = BATCH,
					  .shape = to,
					  .in_shape = from,
					  .out = out.halves,
					  .in = in.halves,
					  .window = windows[seed % 3],
					  .averages = seed >= 6 };

		for (int i = 0; i < BATCH; i++)
			reference_pool(out.floats + i * shape_size(to), to,
				       in.floats + i * shape_size(from), from, call.window,
				       call.averages);
		cuda_launch(&call, NULL);
		assert_agrees(out);
	}
}

static void embedding_and_layer_norm_match(void **state)
{
	for (int seed = 0; seed < 6; seed++) {
		struct shape from = odd_shape(seed),
			     to = { 1, (int)shape_positions(from) + 1, from.channels };
		struct values in = noise(BATCH * shape_size(from)),
			      out = noise(BATCH * shape_size(to));
		struct values weight = noise(to.channels), bias = noise(shape_size(to)),
			      normal = noise(in.count);

		cuda_launch(&(struct cuda_call){ .kernel = CUDA_EMBED,
						 .batch = BATCH,
						 .shape = to,
						 .in_shape = from,
						 .out = out.halves,
						 .in = in.halves,
						 .other = NULL,
						 .weight = weight.halves,
						 .bias = bias.halves },
			    NULL);
		cuda_launch(&(struct cuda_call){ .kernel = CUDA_LAYER_NORM,
						 .batch = BATCH,
						 .shape = from,
						 .in_shape = from,
						 .out = normal.halves,
						 .in = in.halves,
						 .other = NULL,
						 .weight = weight.halves,
						 .bias = bias.halves,
						 .epsilon = 1e-5f },
			    NULL);
		for (int i = 0; i < BATCH; i++) {
			size_t at = i * shape_size(from);

			reference_embed(out.floats + i * shape_size(to), to, in.floats + at,
					weight.floats, bias.floats);
			reference_layer_norm(normal.floats + at, in.floats + at, from,
					     weight.floats, bias.floats, 1e-5f);
		}
		assert_agrees(out);
		assert_agrees(normal);
	}
}

static void softmax_and_top_match(void **state)
{
	for (int seed = 0; seed < 8; seed++) {
		struct shape row = { .height = 1,
				     .width = 1,
				     .channels = seed ? odd_shape(seed).channels : 3 },
			     padded = { 1, 1, row.channels + 5 };
		int rows = 5, kept = MIN(row.channels, 10);
		struct values in = noise(rows * shape_size(padded)), out = noise(in.count),
			      bias = noise(row.channels);
		struct cuda_label *labels = take(sizeof(*labels) * rows * kept);

		for (size_t i = 0; i < in.count; i++)
			in.floats[i] =
				8 * (seed % 4 ? in.floats[i] : roundf(in.floats[i])); /* ties */
		cuda_launch(&(struct cuda_call){ .kernel = CUDA_SOFTMAX,
						 .batch = rows,
						 .shape = row,
						 .in_shape = padded,
						 .out = out.halves,
						 .in = in.floats,
						 .bias = seed % 4 ? bias.halves : NULL },
			    NULL);
		cuda_launch(&(struct cuda_call){ .kernel = CUDA_TOP,
						 .batch = rows,
						 .shape = row,
						 .in_shape = padded,
						 .out = labels,
						 .in = in.floats,
						 .bias = seed % 4 ? bias.halves : NULL,
						 .kept = kept },
			    NULL);
		for (size_t at = 0; at < in.count; at += padded.channels, labels += kept) {
			struct label best[10];

			memset(out.floats + at, 0, padded.channels * sizeof(float));
			for (int c = 0; c < row.channels; c++)
				out.floats[at + c] =
					in.floats[at + c] + (seed % 4 ? bias.floats[c] : 0);
			reference_softmax(out.floats + at, row.channels);
			head_rank(best, kept, out.floats + at, row.channels);
			for (int i = 0; i < kept; i++) {
				assert_int_equal(labels[i].index, best[i].index);
				assert_true(fabsf(labels[i].score - best[i].score) <=
					    1e-4f * best[i].score);
			}
		}
		assert_agrees(out);
	}
}

static struct cuda_axis axis_of(const struct resample_axis *axis)
{
	return (struct cuda_axis){ .count = axis->count,
				   .stride = (int)resample_axis_stride(axis),
				   .first = axis->first,
				   .taps = axis->taps,
				   .weights = axis->weights };
}

/* Swaps red and blue, which blending between entries gives exactly. */
static uint8_t *swapping_table(void)
{
	const int side = CUDA_COLOUR_SIDE;
	uint8_t *table = take(PIXEL_BYTES * side * side * side);

	for (int i = 0; i < side * side * side; i++) {
		table[i * PIXEL_BYTES] = i % side * CUDA_COLOUR_STEP;
		table[i * PIXEL_BYTES + 1] = i / side % side * CUDA_COLOUR_STEP;
		table[i * PIXEL_BYTES + 2] = i / side / side * CUDA_COLOUR_STEP;
	}
	return table;
}

static void check_resize(const struct preprocess *preprocess, int orientation, int width,
			 int height, bool swaps)
{
	struct shape shape = { .height = preprocess->height,
			       .width = preprocess->width,
			       .channels = CUDA_INPUT_CHANNELS };
	struct picture picture = { .pixels = take(shape_size(shape)), .orientation = orientation };
	struct cuda_picture source = { .pixels = NULL,
				       .pitch = (size_t)3 * width + 7,
				       .width = width,
				       .height = height,
				       .pixel_bytes = 3,
				       .colours = swaps ? swapping_table() : NULL,
				       .reverses_columns =
					       orientation_reverses_columns(orientation),
				       .reverses_rows = orientation_reverses_rows(orientation),
				       .transposes = orientation_transposes(orientation) };
	struct values out = noise(shape_size(shape));
	struct cuda_call call = { .kernel = CUDA_RESIZE,
				  .batch = 1,
				  .shape = shape,
				  .out = out.halves,
				  .pictures = &source };
	float *expected = take(3 * shape_positions(shape) * sizeof(float));
	uint8_t *floats = take(PIXEL_BYTES * width * height);
	struct scaler scaler;

	source.pixels = take(source.pitch * height - 7);
	for (int i = 0; i < width * height; i++)
		for (int c = 0; c < 3; c++)
			source.pixels[i / width * source.pitch + (size_t)3 * (i % width) + c] =
				floats[i * PIXEL_BYTES + (swaps ? 2 - c : c)] = random_below(256);
	scaler_plan(&scaler, &picture, width, height, preprocess);
	require(scaler_make_taps(&scaler, (struct shrunk_axis){ .size = width, .factor = 1 },
				 (struct shrunk_axis){ .size = height, .factor = 1 }));
	source.x = axis_of(&scaler.x);
	source.y = axis_of(&scaler.y);
	memcpy(call.mean, preprocess->mean, sizeof(call.mean));
	memcpy(call.deviation, preprocess->deviation, sizeof(call.deviation));
	cuda_launch(&call, NULL);

	reference_resize(picture.pixels, floats, &scaler.x, &scaler.y);
	picture_to_input(expected, &picture, preprocess);
	for (size_t i = 0; i < out.count; i++)
		out.floats[i] = i % CUDA_INPUT_CHANNELS < 3 ? *expected++ : 0;
	assert_agrees(out);
	scaler_release(&scaler);
}

static void resizing_matches_in_every_orientation(void **state)
{
	for (int seed = 0; seed < 8 * 3 * 2; seed++) {
		struct preprocess preprocess = { .width = 41,
						 .height = 19,
						 .resize_width = 41,
						 .resize_height = 19,
						 .fit = FIT_CROP + seed / 8 % 3,
						 .interpolation = seed % 3,
						 .centre_to_even = seed % 2,
						 .mean = { 0.4f, 0.5f, 0.6f },
						 .deviation = { 0.2f, 0.3f, 0.25f } };

		free_all();
		srand48(seed);
		if (preprocess.fit == FIT_CROP)
			preprocess.resize_width = preprocess.resize_height = 45;
		check_resize(&preprocess, 1 + seed % 8, 1 + random_below(seed < 24 ? 40 : 260),
			     1 + random_below(seed < 24 ? 40 : 260), seed % 5 == 0);
	}
}

static void marks_show_what_was_not_decoded(void **state)
{
	for (int seed = 0; seed < 24; seed++) {
		struct cuda_picture pictures[3];
		struct cuda_call call = { .kernel = CUDA_MARK, .batch = 3, .pictures = pictures };
		int width = 4 + random_below(50), height = 1 + random_below(50);
		size_t pitch = (size_t)3 * width;

		free_all();
		for (int i = 0; i < 3; i++)
			pictures[i] = (struct cuda_picture){ .pixels = take(pitch * height),
							     .pitch = pitch,
							     .width = width,
							     .height = height,
							     .pixel_bytes = 3,
							     .marked = i < 2 };
		cuda_launch(&call, NULL);
		memset(pictures[0].pixels, seed, pitch * height);
		memset(pictures[1].pixels, seed, seed % 2 * pitch * (height - 1));
		call.kernel = CUDA_FIND_MARKS;
		cuda_launch(&call, NULL);
		assert_true(!pictures[0].skipped && pictures[1].skipped && !pictures[2].skipped);
	}
}

static void a_spot_check_tells_right_from_wrong(void **state)
{
	for (int seed = 0; seed < 8; seed++) {
		struct shape to = odd_shape(2 * seed),
			     from = { 2 * to.height, 2 * to.width - 1, 6 };
		struct values in = noise(shape_size(from)), out = noise(shape_size(to)),
			      bias = noise(to.channels);
		struct values weight = noise((size_t)to.channels * 27);
		float *sums = take(out.count * sizeof(float));
		int wrong = 0;
		struct cuda_call call = {
			.kernel = CUDA_SPOT_CHECK,
			.batch = 1,
			.shape = to,
			.in_shape = from,
			.out = &wrong,
			.in = in.halves,
			.other = out.halves,
			.weight = weight.halves,
			.bias = bias.halves,
			.window = { .height = 3, .width = 3, .stride = 2, .pad_y = 1, .pad_x = 1 },
			.groups = 2,
			.accumulates = seed % 2
		};

		for (size_t i = 0; i < weight.count; i++) /* to PyTorch's order */
			weight.floats[i / 27 * 27 + i % 3 * 9 + i % 27 / 3] =
				reference_from_half(weight.halves[i]);
		cuda_launch(&(struct cuda_call){ .kernel = CUDA_FILL,
						 .batch = 1,
						 .shape = to,
						 .out = out.halves,
						 .accumulates = call.accumulates },
			    NULL);
		assert_true(!isnan(reference_from_half(out.halves[out.count - 1])) ==
			    call.accumulates);
		reference_convolution(sums, to, in.floats, from, weight.floats, bias.floats,
				      call.window, 2);
		for (size_t i = 0; i < out.count; i++)
			out.halves[i] = reference_to_half(
				sums[i] +
				(call.accumulates ? reference_from_half(out.halves[i]) : 0));
		cuda_launch(&call, NULL);
		assert_false(wrong);
		out.halves[out.count - 1] =
			__float2half_rn(seed < 4 ? NAN : sums[out.count - 1] + 2);
		cuda_launch(&call, NULL);
		assert_true(wrong);
	}
}

RUN_TESTS(cmocka_unit_test(pointwise_matches), cmocka_unit_test(pooling_matches),
	  cmocka_unit_test(embedding_and_layer_norm_match), cmocka_unit_test(softmax_and_top_match),
	  cmocka_unit_test(resizing_matches_in_every_orientation),
	  cmocka_unit_test(marks_show_what_was_not_decoded),
	  cmocka_unit_test(a_spot_check_tells_right_from_wrong))
