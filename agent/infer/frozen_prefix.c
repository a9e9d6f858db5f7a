// SPDX-License-Identifier: MIT
#include "infer/frozen_prefix.h"

#include <stdlib.h>
#include <string.h>

struct frozen_prefix {
	struct loaded_model *loaded;
	const struct thread_pool *pool; /* its present user's */
	struct decode_settings limits;
	struct encoder encoder;
	struct encoder_runner *runners; /* by thread */
	int threads;

	struct model cut; /* a view of the model that ends at the split, for the GPU */
	struct gpu_engine *gpu_engine;

	/* Of one run. */
	struct prefix_photo *const *photos;
	struct gpu_photo *pictures;
};

static int start_gpu(struct frozen_prefix *prefix, int block, struct error *err)
{
	const struct loaded_model *loaded = prefix->loaded;
	struct digest parts[2] = { loaded->model->key };
	struct graph *graph = &prefix->cut.graph;
	int ret;

	/* It needs a key of its own, since that is how a passed check of the GPU is remembered. */
	prefix->cut = *loaded->model;
	memcpy(&parts[1], &block, sizeof(block));
	if (digest_memory(&prefix->cut.key, parts, sizeof(parts)))
		return error_memory(err);
	graph->block_count = block;
	graph->node_count = graph->blocks[block].first;
	ret = device_load(loaded->device, &prefix->gpu_engine, &prefix->cut, NULL, err);
	return ret ? device_give_up(loaded->device, ret, err) : 0;
}

int frozen_prefix_open(struct frozen_prefix **result, struct loaded_model *loaded, int block,
		       const struct decode_settings *limits, const struct thread_pool *pool,
		       struct error *err)
{
	struct frozen_prefix *prefix = atomic_exchange(&loaded->spare_prefix, NULL);
	int ret = 0;

	if (!prefix || prefix->encoder.range.end != block || prefix->threads != pool->threads) {
		frozen_prefix_destroy(prefix);
		prefix = malloc(sizeof(*prefix));
		if (!prefix)
			return error_memory(err);
		*prefix = (struct frozen_prefix){
			.loaded = loaded,
			.limits = *limits,
			.encoder = image_encoder(loaded->model, block),
			.runners = encoder_runners_create(&prefix->encoder, &prefix->limits,
							  pool->threads),
			.threads = pool->threads,
		};
		if (!prefix->runners)
			ret = error_memory(err);
		else if (block && device_gpu(loaded->device))
			ret = start_gpu(prefix, block, err);
	}
	prefix->pool = pool;
	if (ret)
		frozen_prefix_destroy(prefix);
	else
		*result = prefix;
	return ret;
}

void frozen_prefix_close(struct frozen_prefix *prefix)
{
	if (prefix)
		frozen_prefix_destroy(atomic_exchange(&prefix->loaded->spare_prefix, prefix));
}

void frozen_prefix_destroy(struct frozen_prefix *prefix)
{
	if (!prefix)
		return;
	encoder_runners_destroy(prefix->runners, prefix->threads);
	gpu_engine_destroy(prefix->gpu_engine);
	encoder_release(&prefix->encoder);
	free(prefix);
}

static int read_picture(void *context, size_t index, int thread, struct error *err)
{
	struct frozen_prefix *prefix = context;
	const struct preprocess *preprocess = prefix->encoder.preprocess;
	struct picture *picture = &prefix->pictures[index].jpeg.picture;
	struct prefix_photo *photo = prefix->photos[index];
	int ret = encoder_runner_prepare(&prefix->runners[thread], INPUT_IMAGE, err);

	if (ret)
		return ret;
	picture->pixels = malloc(PIXEL_BYTES * preprocess->width * preprocess->height);
	if (!picture->pixels)
		return error_memory(err);
	if (photo->decode(photo, picture, prefix->runners[thread].decoder, &photo->problem)) {
		free(picture->pixels);
		picture->pixels = NULL;
	}
	return 0;
}

static int run_batch(struct frozen_prefix *prefix, size_t *next, size_t count, struct error *err)
{
	struct gpu_photo *batch[GPU_BATCH_LIMIT];
	struct label none;
	size_t size = 0;
	int ret;

	for (; *next < count && size < gpu_engine_batch(prefix->gpu_engine); ++*next) {
		struct gpu_photo *picture = &prefix->pictures[*next];

		picture->features = prefix->photos[*next]->activations;
		picture->labels = &none;
		if (picture->jpeg.picture.pixels)
			batch[size++] = picture;
	}
	ret = size ? gpu_engine_run(prefix->gpu_engine, batch, size, err) : 0;
	for (size_t i = 0; !ret && i < size; i++)
		prefix->photos[batch[i] - prefix->pictures]->done = batch[i]->result == GPU_DONE;
	return ret ? device_give_up(prefix->loaded->device, ret, err) : 0;
}

static int run_on_cpu(void *context, size_t index, int thread, struct error *err)
{
	struct frozen_prefix *prefix = context;
	const struct picture *picture = &prefix->pictures[index].jpeg.picture;
	struct prefix_photo *photo = prefix->photos[index];
	int ret;

	if (photo->done || !picture->pixels)
		return 0;
	ret = encoder_load_picture(&prefix->runners[thread], picture, err);
	if (!ret)
		ret = encoder_compute(&prefix->runners[thread], photo->activations, err);
	photo->done = !ret;
	return ret;
}

int frozen_prefix_run(struct frozen_prefix *prefix, struct prefix_photo *const *photos,
		      size_t count, struct error *err)
{
	const struct device *device = prefix->loaded->device;
	int ret;

	prefix->photos = photos;
	prefix->pictures = calloc(count, sizeof(*prefix->pictures));
	if (!prefix->pictures)
		return error_memory(err);
	ret = thread_pool_run(prefix->pool, count, read_picture, prefix, err);
	for (size_t next = 0; !ret && prefix->gpu_engine && device_gpu(device) && next < count;)
		ret = run_batch(prefix, &next, count, err);
	if (!ret)
		ret = thread_pool_run(prefix->pool, count, run_on_cpu, prefix, err);
	for (size_t i = 0; i < count; i++)
		free(prefix->pictures[i].jpeg.picture.pixels);
	free(prefix->pictures);
	return ret;
}
