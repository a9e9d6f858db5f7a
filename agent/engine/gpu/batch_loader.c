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

size_t batch_loader_photo_size(const struct gpu_engine *engine)
{
	return staging_per_photo(engine) + engine->network.input_size;
}

static void *reserve(struct batch_loader *loader, size_t size)
{
	char *at = loader->staging + loader->staged;

	loader->staged += ROUND_UP(size, ALIGNMENT);
	return at;
}

static void *on_device(const struct batch_loader *loader, const void *staged)
{
	return loader->device_staging + ((const char *)staged - loader->staging);
}

int batch_loader_create(struct batch_loader **result, struct gpu_engine *engine, struct error *err)
{
	const struct gpu_operations *operations = engine->gpu->operations;
	struct gpu_device *device = engine->gpu->device;
	struct batch_loader *loader = calloc(1, sizeof(*loader));
	char *staging;
	int ret;

	*result = NULL;
	if (!loader)
		return error_memory(err);
	loader->engine = engine;
	loader->staging_size = ROUND_UP(engine->batch * staging_per_photo(engine), 64 * KIB);
	staging = pages_map(loader->staging_size);
	ret = staging ? operations->pin(device, staging, loader->staging_size, err) :
			error_memory(err);
	if (ret) {
		pages_unmap(staging, loader->staging_size);
		goto fail;
	}
	loader->staging = staging;
	ret = operations->queue_create(device, &loader->queue, err);
	if (ret)
		goto fail;
	ret = operations->allocate(device, (void **)&loader->device_staging, loader->staging_size,
				   err);
	if (ret)
		goto fail;
	ret = operations->allocate(device, (void **)&loader->decoded, engine->decoded_size, err);
	if (ret)
		goto fail;
	ret = operations->allocate(device, (void **)&loader->input,
				   engine->batch * engine->network.input_size, err);
	if (ret)
		goto fail;
	*result = loader;
	return 0;
fail:
	batch_loader_destroy(loader);
	return ret;
}

void batch_loader_destroy(struct batch_loader *loader)
{
	const struct gpu *gpu = loader->engine->gpu;

	gpu->operations->release(gpu->device, loader->input);
	gpu->operations->release(gpu->device, loader->decoded);
	gpu->operations->release(gpu->device, loader->device_staging);
	if (loader->queue)
		gpu->operations->queue_destroy(loader->queue);
	if (loader->staging)
		gpu->operations->unpin(gpu->device, loader->staging);
	pages_unmap(loader->staging, loader->staging_size);
	free(loader);
}

static void *stage(struct batch_loader *loader, const void *data, size_t size)
{
	return on_device(loader, memcpy(reserve(loader, size), data, size));
}

static struct cuda_axis stage_axis(struct batch_loader *loader, const struct resample_axis *axis)
{
	size_t stride = resample_axis_stride(axis), size = axis->count * sizeof(int32_t);
	struct cuda_axis staged = { .count = axis->count, .stride = (int)stride };

	staged.first = stage(loader, axis->first, size);
	staged.taps = stage(loader, axis->taps, size);
	staged.weights = stage(loader, axis->weights, size * stride);
	return staged;
}

/* Taps that change nothing, for a picture that the host has resized already. */
static struct cuda_axis stage_identity(struct batch_loader *loader, int count)
{
	int32_t *first = reserve(loader, sizeof(*first) * 3 * count);
	int32_t *taps = first + count, *weights = taps + count;

	for (int i = 0; i < count; i++) {
		first[i] = i;
		taps[i] = 1;
		weights[i] = 1 << RESAMPLE_BITS;
	}
	return (struct cuda_axis){ .count = count,
				   .stride = 1,
				   .first = on_device(loader, first),
				   .taps = on_device(loader, taps),
				   .weights = on_device(loader, weights) };
}

static size_t pitch_of(const struct jpeg_outline *jpeg)
{
	return ROUND_UP((size_t)jpeg->width * DECODED_PIXEL_BYTES, ALIGNMENT);
}

static bool fits(const struct batch_loader *loader, const struct jpeg_outline *jpeg)
{
	const struct resample_axis *x = &jpeg->scaler.x, *y = &jpeg->scaler.y;
	size_t taps =
		x->count * (resample_axis_stride(x) + 2) + y->count * (resample_axis_stride(y) + 2);

	return jpeg->width * DECODED_PIXEL_BYTES >= CUDA_MARK_BYTES &&
		jpeg->height * pitch_of(jpeg) <= loader->engine->decoded_size &&
		taps * sizeof(int32_t) <= TAPS_SIZE;
}

/* A JPEG that the device cannot decode leaves an empty picture, which becomes all padding. */
static int stage_photo(struct batch_loader *loader, struct cuda_picture *staged,
		       struct gpu_photo *photo, struct error *err)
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
		staged->width = jpeg->picture.width;
		staged->height = jpeg->picture.height;
		staged->pixel_bytes = PIXEL_BYTES;
		staged->pitch = staged->width * PIXEL_BYTES;
		staged->pixels =
			stage(loader, jpeg->picture.pixels, staged->height * staged->pitch);
		staged->x = stage_identity(loader, staged->width);
		staged->y = stage_identity(loader, staged->height);
		return 0;
	}
	if (fits(loader, jpeg))
		ret = colour_table_find(loader, &staged->colours, &jpeg->colour, err);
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
	staged->x = stage_axis(loader, &jpeg->scaler.x);
	staged->y = stage_axis(loader, &jpeg->scaler.y);
	staged->marked = true;
	return 0;
}

/* Give device memory to the next group of JPEGs, from @first on. Returns where the group ends. */
static size_t place_group(struct batch_loader *loader, size_t first, size_t count, int most)
{
	size_t used = 0;

	for (; first < count; first++) {
		struct cuda_picture *picture = &loader->pictures[first];
		size_t size = picture->height * picture->pitch;

		if (!picture->marked)
			continue;
		if (!most-- || used + size > loader->engine->decoded_size)
			break;
		picture->pixels = loader->decoded + used;
		used += size;
	}
	return first;
}

static int launch(struct batch_loader *loader, enum cuda_kernel kernel, size_t first, size_t end,
		  struct error *err)
{
	const struct gpu_engine *engine = loader->engine;
	struct cuda_call call = {
		.kernel = kernel,
		.batch = (int)(end - first),
		.shape = { .height = engine->preprocess.height,
			   .width = engine->preprocess.width,
			   .channels = CUDA_INPUT_CHANNELS },
		.out = loader->input + first * engine->network.input_size,
		.pictures = on_device(loader, &loader->pictures[first]),
	};

	memcpy(call.mean, engine->preprocess.mean, sizeof(call.mean));
	memcpy(call.deviation, engine->preprocess.deviation, sizeof(call.deviation));
	return engine->gpu->operations->launch(loader->queue, &call, err);
}

static int decode_together(struct batch_loader *loader, struct gpu_photo *const *photos,
			   size_t first, size_t end, struct error *err)
{
	struct gpu_engine *engine = loader->engine;
	struct gpu_jpeg jpegs[GPU_BATCH_LIMIT];
	int ret, count = 0;

	for (size_t i = first; i < end; i++) {
		const struct cuda_picture *picture = &loader->pictures[i];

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
	ret = launch(loader, CUDA_MARK, first, end, err);
	if (!ret)
		ret = engine->gpu->operations->decode(loader->queue, jpegs, count, err);
	if (ret == -ENOMEM && count > 1)
		engine->decode_batch = MIN(engine->decode_batch, count / 2);
	return ret;
}

/* A group has one status, so after a failure it is halved until the JPEG at fault is alone. */
static int decode(struct batch_loader *loader, struct gpu_photo *const *photos, size_t first,
		  size_t end, struct error *err)
{
	size_t count = end - first;

	while (first < end) {
		int ret = decode_together(loader, photos, first, first + count, err);

		if (ret == ERROR_GPU_LOST)
			return ret;
		if (ret && count > 1) {
			count /= 2;
			continue;
		}
		if (ret && loader->pictures[first].marked)
			photos[first]->result = GPU_UNDECODED;
		first += count;
		count = MIN(end - first, ret ? (size_t)loader->engine->decode_batch : count);
	}
	return 0;
}

int batch_loader_run(struct batch_loader *loader, struct gpu_photo *const *photos, size_t count,
		     struct error *err)
{
	const struct gpu_engine *engine = loader->engine;
	const struct gpu_operations *operations = engine->gpu->operations;
	int ret = 0, most = engine->decode_batch;
	size_t ends[GPU_BATCH_LIMIT], groups = 0;

	loader->staged = 0;
	loader->features = reserve(loader, count * engine->network.feature_count * sizeof(half));
	loader->labels = reserve(loader, count * GPU_LABELS * sizeof(struct label));
	loader->pictures = reserve(loader, count * sizeof(*loader->pictures));
	for (size_t i = 0; !ret && i < count; i++)
		ret = stage_photo(loader, &loader->pictures[i], photos[i], err);
	if (ret)
		return ret;
	for (size_t first = 0; first < count; first = ends[groups++])
		ends[groups] = place_group(loader, first, count, most);

	ret = operations->copy(loader->queue, on_device(loader, loader->pictures), loader->pictures,
			       loader->staging + loader->staged - (char *)loader->pictures, err);
	for (size_t i = 0, first = 0; !ret && i < groups; first = ends[i++]) {
		ret = decode(loader, photos, first, ends[i], err);
		if (!ret)
			ret = launch(loader, CUDA_FIND_MARKS, first, ends[i], err);
		if (!ret)
			ret = launch(loader, CUDA_RESIZE, first, ends[i], err);
	}
	if (ret)
		return ret;
	return operations->copy(loader->queue, loader->pictures,
				on_device(loader, loader->pictures),
				count * sizeof(*loader->pictures), err);
}
