// SPDX-License-Identifier: MIT
/* From decoded pictures to the network's input. The arithmetic is reference_resize()'s, exactly. */
#include "kernels/cuda/common.h"
#include "kernels/resample.h"

#define TILE_WIDTH 32
#define TILE_HEIGHT 8
#define STRIP_HEIGHT 32
#define ROUNDING (1 << (RESAMPLE_BITS - 1))
#define MARKS 32

/* They run from the first bytes of the first row to the last bytes of the last. */
HELPER uint8_t *mark_place(const struct cuda_picture *picture, unsigned int mark)
{
	size_t spare = (size_t)picture->width * picture->pixel_bytes - CUDA_MARK_BYTES;

	return picture->pixels + (picture->height - 1) * mark / (MARKS - 1) * picture->pitch +
		spare * mark / (MARKS - 1);
}

/* Going by the address, so that marks which overlap in a small picture agree. */
HELPER uint8_t mark_byte(const uint8_t *at)
{
	return (uint8_t)scramble((uint32_t)(uintptr_t)at);
}

static __global__ void mark(struct cuda_call call)
{
	struct cuda_picture *picture = &call.pictures[blockIdx.x];

	for (int i = 0; picture->marked && i < CUDA_MARK_BYTES; i++) {
		uint8_t *at = mark_place(picture, threadIdx.x) + i;

		*at = mark_byte(at);
	}
}

static __global__ void find_marks(struct cuda_call call)
{
	struct cuda_picture *picture = &call.pictures[blockIdx.x];
	bool intact = picture->marked;

	for (int i = 0; intact && i < CUDA_MARK_BYTES; i++) {
		const uint8_t *at = mark_place(picture, threadIdx.x) + i;

		intact = *at == mark_byte(at);
	}
	if (intact)
		picture->skipped = true;
}

HELPER uint8_t to_byte(int32_t sum)
{
	return (uint8_t)min(max(sum >> RESAMPLE_BITS, 0), 255);
}

HELPER void resize_across(uint8_t *out, const struct cuda_picture *picture, int x, int row)
{
	const int32_t *weights = picture->x.weights + (size_t)x * picture->x.stride;
	const uint8_t *pixel = picture->pixels + row * picture->pitch +
		(size_t)picture->x.first[x] * picture->pixel_bytes;
	int32_t sums[3] = { ROUNDING, ROUNDING, ROUNDING };

	for (int tap = 0; tap < picture->x.taps[x]; tap++, pixel += picture->pixel_bytes)
		for (int c = 0; c < 3; c++)
			sums[c] += pixel[c] * weights[tap];
	for (int c = 0; c < 3; c++)
		out[c] = to_byte(sums[c]);
}

/* Blends the eight entries around the colour. */
HELPER void convert_colour(float *levels, const uint8_t *table)
{
	float blend[3] = { 0, 0, 0 };

	for (int corner = 0; corner < 8; corner++) {
		float weight = 1;
		int entry = 0;

		for (int c = 0; c < 3; c++) {
			float at = levels[c] / CUDA_COLOUR_STEP;
			int step = min((int)at, CUDA_COLOUR_SIDE - 2) + (corner >> c & 1);

			weight *= 1 - fabsf(at - (float)step);
			entry = entry * CUDA_COLOUR_SIDE + step;
		}
		for (int c = 0; c < 3; c++)
			blend[c] += weight * (float)table[entry * PIXEL_BYTES + c];
	}
	for (int c = 0; c < 3; c++)
		levels[c] = blend[c];
}

/* Where the upright picture lies in the input. */
struct frame {
	int left, top, width, height;
};

HELPER struct frame frame_of(const struct cuda_picture *picture, struct shape input)
{
	int width = picture->transposes ? picture->y.count : picture->x.count;
	int height = picture->transposes ? picture->x.count : picture->y.count;
	struct frame frame = { (input.width - width) / 2, (input.height - height) / 2, width,
			       height };

	return frame;
}

HELPER half *input_pixel(const struct cuda_call *call, int x, int y)
{
	size_t row = (size_t)blockIdx.z * call->shape.height + y;

	return (half *)call->out + (row * call->shape.width + x) * CUDA_INPUT_CHANNELS;
}

/* Zero is the mean colour. */
HELPER void pad(const struct cuda_call *call, struct frame frame, int x, int y)
{
	bool covered = x >= frame.left && x < frame.left + frame.width && y >= frame.top &&
		y < frame.top + frame.height;

	if (!covered && x < call->shape.width && y < call->shape.height)
		for (int c = 0; c < CUDA_INPUT_CHANNELS; c++)
			input_pixel(call, x, y)[c] = 0;
}

HELPER void store_pixel(const struct cuda_call *call, const struct cuda_picture *picture,
			const int32_t *sums, int x, int y)
{
	struct frame frame = frame_of(picture, call->shape);
	int column = picture->reverses_columns ? picture->x.count - 1 - x : x;
	int row = picture->reverses_rows ? picture->y.count - 1 - y : y;
	half *out = input_pixel(call, frame.left + (picture->transposes ? row : column),
				frame.top + (picture->transposes ? column : row));
	float levels[3];

	for (int c = 0; c < 3; c++)
		levels[c] = to_byte(sums[c]);
	if (picture->colours)
		convert_colour(levels, picture->colours);
	for (int c = 0; c < 3; c++)
		out[c] = to_half((levels[c] / 255 - call->mean[c]) / call->deviation[c]);
	out[3] = 0;
}

/*
 * A block makes one tile of a picture, in its stored orientation. It takes the source a strip of
 * rows at a time: resizes them across into shared memory, and adds them to each pixel's sums.
 */
static __global__ void resize(struct cuda_call call)
{
	__shared__ uint8_t strip[STRIP_HEIGHT][TILE_WIDTH][PIXEL_BYTES];
	const struct cuda_picture *picture = &call.pictures[blockIdx.z];
	const struct cuda_axis *down = &picture->y;
	int left = (int)blockIdx.x * TILE_WIDTH, x = left + (int)threadIdx.x;
	int top = (int)blockIdx.y * TILE_HEIGHT, y = top + (int)threadIdx.y;
	int last = min(top + TILE_HEIGHT, down->count) - 1, end;
	bool in_columns = x < picture->x.count, inside = in_columns && y < down->count;
	int first = inside ? down->first[y] : 0, taps = inside ? down->taps[y] : 0;
	int32_t sums[3] = { ROUNDING, ROUNDING, ROUNDING };

	pad(&call, frame_of(picture, call.shape), x, y);
	if (left >= picture->x.count || top >= down->count)
		return;

	end = down->first[last] + down->taps[last];
	for (int start = down->first[top]; start < end; start += STRIP_HEIGHT) {
		int stop = min(start + STRIP_HEIGHT, end);

		for (int row = start + (int)threadIdx.y; in_columns && row < stop;
		     row += TILE_HEIGHT)
			resize_across(strip[row - start][threadIdx.x], picture, x, row);
		__syncthreads();
		for (int row = max(start, first); row < min(stop, first + taps); row++)
			for (int c = 0; c < 3; c++)
				sums[c] += strip[row - start][threadIdx.x][c] *
					down->weights[y * down->stride + row - first];
		__syncthreads();
	}
	if (inside)
		store_pixel(&call, picture, sums, x, y);
}

void cuda_launch_preprocess(const struct cuda_call *call, void *stream)
{
	/* The longer side both ways, since a picture may be stored on its side. */
	int side = call->shape.width > call->shape.height ? call->shape.width : call->shape.height;
	unsigned int count = call->batch;
	dim3 tiles = { blocks_for(side, TILE_WIDTH), blocks_for(side, TILE_HEIGHT), count };
	dim3 tile = { TILE_WIDTH, TILE_HEIGHT, 1 }, pictures = { count, 1, 1 },
	     marks = { MARKS, 1, 1 };

	if (call->kernel == CUDA_MARK)
		LAUNCH(mark, pictures, marks, stream, call);
	else if (call->kernel == CUDA_FIND_MARKS)
		LAUNCH(find_marks, pictures, marks, stream, call);
	else
		LAUNCH(resize, tiles, tile, stream, call);
}
