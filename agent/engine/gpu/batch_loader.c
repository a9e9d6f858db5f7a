// SPDX-License-Identifier: MIT
#include "engine/gpu/batch_loader.h"

#include <stdlib.h>

#include "base/huge_pages.h"

#define DECODED_PIXEL_BYTES 3
#define ALIGNMENT ((size_t)256)
/* Enough for a photo of about 60 megapixels. */
#define TAPS_SIZE (256 * KIB)

static size_t staging_per_photo(const struct gpu_engine *engine)
{
	size_t width = engine->preprocess.width, height = engine->preprocess.height;
	size_t as_pixels = width * height * PIXEL_BYTES + 3 * (width + height) * sizeof(int32_t);

	return sizeof(struct cuda_picture) + engine->network.feature_count * sizeof(half) +
		GPU_LABELS * sizeof(struct label) + MAX(as_pixels, TAPS_SIZE) + 16 * ALIGNMENT;
}

size_t feeder_photo_size(const struct gpu_engine *engine)
{
	return staging_per_photo(engine) + engine->network.input_size;
}

static void *reserve(struct feeder *feeder, size_t size)
{
	char *at = feeder->staging + feeder->staged;

	feeder->staged += ROUND_UP(size, ALIGNMENT);
	return at;
}

static void *mirrored(const struct feeder *feeder, const void *staged)
{
	return feeder->mirror + ((const char *)staged - feeder->staging);
}

static int allocate(struct feeder *feeder, struct error *err)
{
	const struct gpu_engine *engine = feeder->engine;
	const struct gpu_operations *operations = engine->gpu->operations;
	struct gpu_device *device = engine->gpu->device;
	char *staging = pages_map(feeder->staging_size);
	int ret = staging ? operations->pin(device, staging, feeder->staging_size, err) :
			    error_memory(err);

	if (ret) {
		pages_unmap(staging, feeder->staging_size);
		return ret;
	}
	feeder->staging = staging;
	ret = operations->queue_create(device, &feeder->queue, err);
	if (ret)
		return ret;
	ret = operations->allocate(device, (void **)&feeder->mirror, feeder->staging_size, err);
	if (ret)
		return ret;
	ret = operations->allocate(device, (void **)&feeder->decoded, engine->decoded_size, err);
	if (ret)
		return ret;
	return operations->allocate(device, (void **)&feeder->input,
				    engine->batch * engine->network.input_size, err);
}

int feeder_create(struct feeder **result, struct gpu_engine *engine, struct error *err)
{
	struct feeder *feeder = calloc(1, sizeof(*feeder));
	int ret;

	*result = NULL;
	if (!feeder)
		return error_memory(err);
	feeder->engine = engine;
	feeder->staging_size = ROUND_UP(engine->batch * staging_per_photo(engine), 64 * KIB);
	ret = allocate(feeder, err);
	if (ret)
		feeder_destroy(feeder);
	else
		*result = feeder;
	return ret;
}

void feeder_destroy(struct feeder *feeder)
{
	const struct gpu *gpu = feeder->engine->gpu;

	gpu->operations->release(gpu->device, feeder->input);
	gpu->operations->release(gpu->device, feeder->decoded);
	gpu->operations->release(gpu->device, feeder->mirror);
	if (feeder->queue)
		gpu->operations->queue_destroy(feeder->queue);
	if (feeder->staging)
		gpu->operations->unpin(gpu->device, feeder->staging);
	pages_unmap(feeder->staging, feeder->staging_size);
	free(feeder);
}

static void *stage(struct feeder *feeder, const void *data, size_t size)
{
	return mirrored(feeder, memcpy(reserve(feeder, size), data, size));
}

static struct cuda_axis stage_axis(struct feeder *feeder, const struct resample_axis *axis)
{
	size_t stride = resample_axis_stride(axis), size = axis->count * sizeof(int32_t);
	struct cuda_axis staged = { .count = axis->count, .stride = (int)stride };

	staged.first = stage(feeder, axis->first, size);
	staged.taps = stage(feeder, axis->taps, size);
	staged.weights = stage(feeder, axis->weights, size * stride);
	return staged;
}

/* For a picture that the host has resized already. */
static struct cuda_axis stage_identity(struct feeder *feeder, int count)
{
	int32_t *first = reserve(feeder, sizeof(*first) * 3 * count);
	int32_t *taps = first + count, *weights = taps + count;

	for (int i = 0; i < count; i++) {
		first[i] = i;
		taps[i] = 1;
		weights[i] = 1 << RESAMPLE_BITS;
	}
	return (struct cuda_axis){ .count = count,
				   .stride = 1,
				   .first = mirrored(feeder, first),
				   .taps = mirrored(feeder, taps),
				   .weights = mirrored(feeder, weights) };
}

static void stage_pixels(struct feeder *feeder, struct cuda_picture *staged,
			 const struct picture *picture)
{
	staged->width = picture->width;
	staged->height = picture->height;
	staged->pixel_bytes = PIXEL_BYTES;
	staged->pitch = picture->width * PIXEL_BYTES;
	staged->pixels = stage(feeder, picture->pixels, picture->height * staged->pitch);
	staged->x = stage_identity(feeder, picture->width);
	staged->y = stage_identity(feeder, picture->height);
}

static size_t pitch_of(const struct jpeg_outline *jpeg)
{
	return ROUND_UP((size_t)jpeg->width * DECODED_PIXEL_BYTES, ALIGNMENT);
}

static bool fits(const struct feeder *feeder, const struct jpeg_outline *jpeg)
{
	const struct resample_axis *x = &jpeg->scaler.x, *y = &jpeg->scaler.y;
	size_t taps =
		x->count * (resample_axis_stride(x) + 2) + y->count * (resample_axis_stride(y) + 2);

	return jpeg->width * DECODED_PIXEL_BYTES >= CUDA_MARK_BYTES &&
		jpeg->height * pitch_of(jpeg) <= feeder->engine->decoded_size &&
		taps * sizeof(int32_t) <= TAPS_SIZE;
}

/* A JPEG that cannot be taken leaves an empty picture, which is all padding. */
static int stage_photo(struct feeder *feeder, struct cuda_picture *staged, struct gpu_photo *photo,
		       struct error *err)
{
	const struct jpeg_outline *jpeg = &photo->jpeg;
	int ret, orientation = jpeg->picture.orientation;

	*staged = (struct cuda_picture){
		.reverses_columns = orientation_reverses_columns(orientation),
		.reverses_rows = orientation_reverses_rows(orientation),
		.transposes = orientation_transposes(orientation),
	};
	photo->result = GPU_DONE;
	if (!jpeg->data) {
		stage_pixels(feeder, staged, &jpeg->picture);
		return 0;
	}
	if (fits(feeder, jpeg))
		ret = palette_find(feeder, &staged->colours, &jpeg->colour, err);
	else
		ret = -EFBIG;
	if (ret) {
		photo->result = GPU_UNDECODED;
		return ret == ERROR_GPU_LOST ? ret : 0;
	}
	staged->width = jpeg->width;
	staged->height = jpeg->height;
	staged->pixel_bytes = DECODED_PIXEL_BYTES;
	staged->pitch = pitch_of(jpeg);
	staged->x = stage_axis(feeder, &jpeg->scaler.x);
	staged->y = stage_axis(feeder, &jpeg->scaler.y);
	staged->marked = true;
	return 0;
}

/* Give places to as many JPEGs from @first on as are decoded together. Returns where they end. */
static size_t place_group(struct feeder *feeder, size_t first, size_t count, int most)
{
	size_t used = 0;

	for (; first < count; first++) {
		struct cuda_picture *picture = &feeder->pictures[first];
		size_t size = picture->height * picture->pitch;

		if (!picture->marked)
			continue;
		if (!most-- || used + size > feeder->engine->decoded_size)
			break;
		picture->pixels = feeder->decoded + used;
		used += size;
	}
	return first;
}

static int launch(struct feeder *feeder, enum cuda_kernel kernel, size_t first, size_t end,
		  struct error *err)
{
	const struct gpu_engine *engine = feeder->engine;
	struct cuda_call call = {
		.kernel = kernel,
		.batch = (int)(end - first),
		.shape = { .height = engine->preprocess.height,
			   .width = engine->preprocess.width,
			   .channels = CUDA_INPUT_CHANNELS },
		.out = feeder->input + first * engine->network.input_size,
		.pictures = mirrored(feeder, &feeder->pictures[first]),
	};

	memcpy(call.mean, engine->preprocess.mean, sizeof(call.mean));
	memcpy(call.deviation, engine->preprocess.deviation, sizeof(call.deviation));
	return engine->gpu->operations->launch(feeder->queue, &call, err);
}

static int decode_together(struct feeder *feeder, struct gpu_photo *const *photos, size_t first,
			   size_t end, struct error *err)
{
	struct gpu_engine *engine = feeder->engine;
	struct gpu_jpeg jpegs[GPU_BATCH_LIMIT];
	int ret, count = 0;

	for (size_t i = first; i < end; i++) {
		const struct cuda_picture *picture = &feeder->pictures[i];

		if (picture->marked)
			jpegs[count++] = (struct gpu_jpeg){
				.data = photos[i]->jpeg.data,
				.size = photos[i]->jpeg.size,
				.shrink = photos[i]->jpeg.shrink,
				.width = picture->width,
				.height = picture->height,
				.pixels = picture->pixels,
				.pitch = picture->pitch,
			};
	}
	if (!count)
		return 0;
	ret = launch(feeder, CUDA_MARK, first, end, err);
	if (!ret)
		ret = engine->gpu->operations->decode(feeder->queue, jpegs, count, err);
	if (ret == -ENOMEM && count > 1)
		engine->decode_batch = MIN(engine->decode_batch, count / 2);
	return ret;
}

/* A group has one status, so after a failure it is halved until the JPEG at fault is alone. */
static int decode(struct feeder *feeder, struct gpu_photo *const *photos, size_t first, size_t end,
		  struct error *err)
{
	size_t count = end - first;

	while (first < end) {
		int ret = decode_together(feeder, photos, first, first + count, err);

		if (ret == ERROR_GPU_LOST)
			return ret;
		if (ret && count > 1) {
			count /= 2;
			continue;
		}
		if (ret && feeder->pictures[first].marked)
			photos[first]->result = GPU_UNDECODED;
		first += count;
		count = MIN(end - first, ret ? (size_t)feeder->engine->decode_batch : count);
	}
	return 0;
}

int feeder_load(struct feeder *feeder, struct gpu_photo *const *photos, size_t count,
		struct error *err)
{
	const struct gpu_engine *engine = feeder->engine;
	const struct gpu_operations *operations = engine->gpu->operations;
	int ret = 0, most = engine->decode_batch;
	size_t ends[GPU_BATCH_LIMIT], groups = 0;

	feeder->staged = 0;
	feeder->features = reserve(feeder, count * engine->network.feature_count * sizeof(half));
	feeder->labels = reserve(feeder, count * GPU_LABELS * sizeof(struct label));
	feeder->pictures = reserve(feeder, count * sizeof(*feeder->pictures));
	for (size_t i = 0; !ret && i < count; i++)
		ret = stage_photo(feeder, &feeder->pictures[i], photos[i], err);
	if (ret)
		return ret;
	for (size_t first = 0; first < count; first = ends[groups++])
		ends[groups] = place_group(feeder, first, count, most);

	ret = operations->copy(feeder->queue, mirrored(feeder, feeder->pictures), feeder->pictures,
			       feeder->staging + feeder->staged - (char *)feeder->pictures, err);
	for (size_t i = 0, first = 0; !ret && i < groups; first = ends[i++]) {
		ret = decode(feeder, photos, first, ends[i], err);
		if (!ret)
			ret = launch(feeder, CUDA_FIND_MARKS, first, ends[i], err);
		if (!ret)
			ret = launch(feeder, CUDA_RESIZE, first, ends[i], err);
	}
	if (ret)
		return ret;
	return operations->copy(feeder->queue, feeder->pictures, mirrored(feeder, feeder->pictures),
				count * sizeof(*feeder->pictures), err);
}
