// SPDX-License-Identifier: MIT
/*
 * A 3x3 filter's three passes by Winograd's method, over the tiles of all examples. In each round
 * the thread pool transforms some blocks of tiles, and then shares out their products. Weights are
 * transformed where they are used: they change at every step, and would grow fourfold.
 */
#include "engine/backward/filter.h"
#include "kernels/cpu/multiply.h"

#define BLOCK_TILES ((size_t)128)
#define ROUND_CHANNELS ((size_t)512) /* a round's blocks times their channels */
#define ROUND_LIMIT ((size_t)8)
#define TILE_PIECE ((size_t)8)
#define BAND PANELS_WIDEST /* channels of one piece */
#define TAPS 9

/* The points of a round's tiles: [block][point][tile][channel]. */
struct points {
	float *values;
	size_t tile, point, block; /* strides */
};

struct round {
	const struct filter *filter;
	struct f32_filter pass; /* the filter, or the one that gives its input's gradient */
	bool reversed;
	const float *in;
	float *out;

	size_t each, tiles; /* in one example's output, and in all */
	size_t blocks, first, count; /* all of them, and this round's */
	struct points inputs, gradients;
};

static size_t tiles_in(struct shape shape)
{
	return (size_t)DIV_ROUND_UP(shape.height, WINOGRAD_TILE) *
		DIV_ROUND_UP(shape.width, WINOGRAD_TILE);
}

static double work_fraction(const struct filter *filter)
{
	return (double)(WINOGRAD_POINTS * tiles_in(filter->windows.out)) /
		(double)(TAPS * shape_positions(filter->windows.out));
}

bool winograd_suits(const struct filter *filter)
{
	const struct window window = filter->windows.window;

	return filter->f32 && filter->groups == 1 && window.height == 3 && window.width == 3 &&
		window.stride == 1 && !(filter->windows.channels % F32_CHANNELS) &&
		!(filter->outputs % F32_CHANNELS) && work_fraction(filter) < 0.7;
}

static size_t widest(const struct filter *filter)
{
	return MAX(filter->windows.channels, filter->outputs);
}

static size_t tile_count(const struct filter *filter, struct shape shape)
{
	return filter->rows / shape_positions(filter->windows.out) * tiles_in(shape);
}

static size_t round_blocks(const struct filter *filter, size_t tiles)
{
	size_t most = MIN(DIV_ROUND_UP(ROUND_CHANNELS, widest(filter)), ROUND_LIMIT);

	return MIN(most, DIV_ROUND_UP(tiles, BLOCK_TILES));
}

static size_t partial_count(const struct filter *filter)
{
	return round_blocks(filter, tile_count(filter, filter->windows.out));
}

static struct points points_at(float *values, size_t tiles, size_t channels)
{
	size_t tile = fused_stride(channels), point = fused_stride(MIN(tiles, BLOCK_TILES) * tile);

	return (struct points){
		.values = values, .tile = tile, .point = point, .block = WINOGRAD_POINTS * point
	};
}

static size_t points_size(const struct filter *filter, struct shape tiled, size_t channels)
{
	size_t tiles = tile_count(filter, tiled);

	return round_blocks(filter, tiles) * points_at(NULL, tiles, channels).block;
}

static struct fused_memory needs(const struct filter *filter)
{
	const struct shape in = filter->windows.in, out = filter->windows.out;
	size_t both =
		points_size(filter, out, in.channels) + points_size(filter, out, out.channels);
	size_t reversed = points_size(filter, in, out.channels);
	size_t tiles = MAX(tile_count(filter, in), tile_count(filter, out));
	size_t rows = MAX(MIN(tiles, BLOCK_TILES), BAND);

	return (struct fused_memory){
		.shared = MAX(both, reversed),
		.own = WINOGRAD_POINTS *
			(fused_stride(widest(filter) * panels_width(filter->f32)) +
			 fused_stride(rows * BAND)),
	};
}

static struct span block_tiles(const struct round *round, size_t block)
{
	return span_part(round->tiles, round->blocks, round->first + block);
}

static void transform_piece(const void *context, size_t index, float *scratch)
{
	const struct round *round = context;
	const struct f32_tiles *steps = &round->filter->f32->tiles;
	const struct points inputs = round->inputs, gradients = round->gradients;
	size_t pieces = BLOCK_TILES / TILE_PIECE, block = index / pieces;
	struct span tiles = block_tiles(round, block);
	struct span part = span_part(tiles.count, pieces, index % pieces);

	for (size_t i = part.first; i < part.first + part.count; i++) {
		size_t example = (tiles.first + i) / round->each;
		size_t tile = (tiles.first + i) % round->each;

		steps->from_inputs(
			&round->pass, inputs.values + block * inputs.block + i * inputs.tile,
			inputs.point, round->in + example * shape_size(round->pass.in), tile);
		if (gradients.values)
			steps->from_gradients(
				&round->pass,
				gradients.values + block * gradients.block + i * gradients.tile,
				gradients.point, round->out + example * shape_size(round->pass.out),
				tile);
	}
}

/* The panel from @column on may straddle two of the packed ones, so it goes in parts. */
static void transform_weights(const struct round *round, float *points, size_t point, size_t column,
			      size_t columns)
{
	const struct filter *filter = round->filter;
	size_t inputs = filter->windows.channels, width = filter->forward.width;
	size_t part = round->reversed && inputs % width ? F32_CHANNELS : columns;

	for (size_t done = 0; done < columns; done += part) {
		const float *taps[TAPS];

		for (size_t i = 0; i < TAPS; i++)
			taps[i] = round->reversed ?
				panels_at(filter->backward, 0,
					  (TAPS - 1 - i) * inputs + column + done) :
				panels_at(filter->forward, i * inputs, column + done);
		filter->f32->tiles.from_weights(points + done, point, taps, round->pass.in.channels,
						part);
	}
}

/* One block's outputs in one band of channels. */
static void convolve_piece(const void *context, size_t index, float *scratch)
{
	const struct round *round = context;
	const struct f32_kernels *f32 = round->filter->f32;
	size_t block = index % round->count, first = index / round->count * BAND;
	size_t end = MIN(first + BAND, (size_t)round->pass.out.channels), width = panels_width(f32);
	struct span tiles = block_tiles(round, block);
	size_t weight_point = fused_stride(round->pass.in.channels * width);
	size_t sum_point = fused_stride(tiles.count * BAND);
	float *weights = scratch, *sums = scratch + WINOGRAD_POINTS * weight_point;
	struct multiplication product = { .rows = tiles.count,
					  .depth = round->pass.in.channels,
					  .out_stride = BAND,
					  .left_stride = round->inputs.tile,
					  .right_stride = width,
					  .cold = true };

	for (size_t column = first; column < end; column += width) {
		product.columns = MIN(width, end - column);
		transform_weights(round, weights, weight_point, column, product.columns);
		for (size_t point = 0; point < WINOGRAD_POINTS; point++) {
			product.out = sums + point * sum_point + (column - first);
			product.left = round->inputs.values + block * round->inputs.block +
				point * round->inputs.point;
			product.right = weights + point * weight_point;
			product.next = product.right + weight_point;
			cpu_multiply(f32, &product);
		}
	}
	for (size_t i = 0; i < tiles.count; i++) {
		size_t example = (tiles.first + i) / round->each;

		f32->tiles.to_outputs(
			&round->pass, round->out + example * shape_size(round->pass.out),
			sums + i * BAND, sum_point, (tiles.first + i) % round->each, first, end);
	}
}

static size_t band_count(struct shape shape)
{
	return DIV_ROUND_UP(shape.channels, BAND);
}

/* One block's term of the weights' gradient, for a band of outputs and a band of inputs. */
static void correlate_piece(const void *context, size_t index, float *sums)
{
	const struct round *round = context;
	const struct filter *filter = round->filter;
	const struct points inputs = round->inputs, gradients = round->gradients;
	size_t across = band_count(round->pass.in), down = band_count(round->pass.out);
	size_t input = index % across * BAND, output = index / across % down * BAND;
	size_t block = index / across / down, sum_point = fused_stride(BAND * BAND);
	struct multiplication product = { .rows = MIN(BAND, filter->outputs - output),
					  .depth = block_tiles(round, block).count,
					  .columns = MIN(BAND, filter->windows.channels - input),
					  .out_stride = BAND,
					  .left_stride = gradients.tile,
					  .right_stride = inputs.tile,
					  .transposed = true };

	for (size_t point = 0; point < WINOGRAD_POINTS; point++) {
		product.out = sums + point * sum_point;
		product.left = gradients.values + block * gradients.block +
			point * gradients.point + output;
		product.right = inputs.values + block * inputs.block + point * inputs.point + input;
		cpu_multiply(filter->f32, &product);
	}
	for (size_t i = 0; i < product.rows; i++)
		filter->f32->tiles.to_weights(filter_sums(filter, block, output + i) + input,
					      filter->windows.channels, sums + i * BAND, sum_point,
					      product.columns, round->first);
}

static struct round round_start(const struct filter *filter, struct f32_filter pass,
				const float *in, float *out)
{
	struct round round = {
		.filter = filter, .pass = pass, .in = in, .out = out, .each = tiles_in(pass.out)
	};

	round.tiles = tile_count(filter, pass.out);
	round.blocks = DIV_ROUND_UP(round.tiles, BLOCK_TILES);
	round.inputs = points_at(filter->shared, round.tiles, pass.in.channels);
	return round;
}

/* @pieces is for one block. */
static int run_rounds(struct round *round, call_piece *piece, size_t pieces, struct error *err)
{
	const struct layer_call *call = round->filter->call;
	size_t most = round_blocks(round->filter, round->tiles);
	int ret = 0;

	for (; !ret && round->first < round->blocks; round->first += most) {
		round->count = MIN(most, round->blocks - round->first);
		ret = call_in_parallel(call, round->count * (BLOCK_TILES / TILE_PIECE),
				       transform_piece, round, err);
		if (!ret)
			ret = call_in_parallel(call, round->count * pieces, piece, round, err);
	}
	return ret;
}

static struct f32_filter forward_pass(const struct filter *filter)
{
	return (struct f32_filter){
		.in = filter->windows.in,
		.out = filter->windows.out,
		.window = filter->windows.window,
		.bias = filter->shifts,
		.accumulates = filter->call->in[FUSED_RESIDUAL],
		.activation = filter->call->fused->rectifies ? F32_RELU : F32_IDENTITY,
	};
}

static int forward(const struct filter *filter, struct error *err)
{
	const struct layer_call *call = filter->call;
	struct round round = round_start(filter, forward_pass(filter), call->in[0], call->out);
	size_t residual = round.pass.accumulates ? filter->rows * filter->outputs : 0;
	int ret;

	ret = call_copy(call, call->out, call->in[FUSED_RESIDUAL], residual, err);
	if (ret)
		return ret;
	return run_rounds(&round, convolve_piece, band_count(round.pass.out), err);
}

/* It is the output's gradient under the filter turned half way round. */
static int input_gradient(const struct filter *filter, struct error *err)
{
	const struct layer_call *call = filter->call;
	const struct windows *windows = &filter->windows;
	const struct f32_filter pass = {
		.in = windows->out,
		.out = windows->in,
		.window = { .height = 3,
			    .width = 3,
			    .stride = 1,
			    .pad_y = 2 - windows->window.pad_y,
			    .pad_x = 2 - windows->window.pad_x },
		.bias = filter->zeros,
		.accumulates = call->adds[0],
	};
	struct round round = round_start(filter, pass, call->gradient, call->in_gradients[0]);

	round.reversed = true;
	return run_rounds(&round, convolve_piece, band_count(pass.out), err);
}

static int weight_gradient(const struct filter *filter, struct error *err)
{
	const struct layer_call *call = filter->call;
	const struct shape in = filter->windows.in, out = filter->windows.out;
	struct round round = round_start(filter, forward_pass(filter), call->in[0], call->gradient);

	round.gradients = points_at(filter->shared + points_size(filter, out, in.channels),
				    round.tiles, out.channels);
	return run_rounds(&round, correlate_piece, band_count(in) * band_count(out), err);
}

const struct filter_method winograd_method = {
	.work_fraction = work_fraction,
	.partials = partial_count,
	.needs = needs,
	.forward = forward,
	.input_gradient = input_gradient,
	.weight_gradient = weight_gradient,
};
