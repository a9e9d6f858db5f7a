// SPDX-License-Identifier: MIT
#include "infer/frozen_prefix.h"

#include <stdlib.h>

#include "kernels/cpu/vector.h"

/* What one of the thread pool's threads has, from when it first needs it. */
struct hand {
	struct decoder *decoder;
	struct runner *runner;
	float *input, *output;
};

struct frozen_prefix {
	const struct catalog_context *ctx; /* these three are its present user's */
	const struct thread_pool *pool;
	const struct copy_design *design;

	int block, hand_count;
	bool ready;
	struct decode_settings settings;
	size_t input_size, output_size;
	struct engine *engine; /* NULL if no block is frozen */

	struct model cut; /* a view of the model that ends at the split, for the GPU */
	struct gpu_engine *gpu_engine;

	/* Of one run. */
	struct frozen_prefix_photo *const *photos;
	struct gpu_photo *pictures;

	struct hand hands[];
};

static int start_gpu(struct frozen_prefix *prefix, int block, struct error *err)
{
	const struct labeller *labeller = prefix->ctx->labeller;
	struct digest parts[2] = { labeller->model->key };
	struct graph *graph = &prefix->cut.graph;
	int ret;

	/* The guard remembers its passes by the model's key. */
	prefix->cut = *labeller->model;
	memcpy(&parts[1], &block, sizeof(block));
	if (digest_memory(&prefix->cut.key, parts, sizeof(parts)))
		return error_memory(err);
	graph->block_count = block;
	graph->node_count = graph->blocks[block].first;
	ret = device_load(labeller->loaded.device, &prefix->gpu_engine, &prefix->cut, NULL, err);
	return ret ? device_give_up(labeller->loaded.device, ret, err) : 0;
}

static int prepare(struct frozen_prefix *prefix, struct error *err)
{
	const struct labeller *labeller = prefix->ctx->labeller;
	const struct graph *graph = &labeller->model->graph;
	int ret = 0;

	prefix->settings = prefix->ctx->limits;
	prefix->settings.preprocess = labeller->model->config.preprocess;
	prefix->input_size = shape_size(graph->nodes[0].shape);
	prefix->output_size =
		shape_size(graph->nodes[graph->blocks[prefix->block].first - 1].shape);
	if (prefix->block)
		ret = engine_create(&prefix->engine, ENGINE_CPU, graph,
				    (struct block_range){ .first = 0, .end = prefix->block }, err);
	if (!ret && prefix->block && device_gpu(labeller->loaded.device))
		ret = start_gpu(prefix, prefix->block, err);
	prefix->ready = !ret;
	return ret;
}

static struct frozen_prefix *swap_spare(struct labeller *labeller, struct frozen_prefix *prefix)
{
	struct frozen_prefix *spare;

	pthread_mutex_lock(&labeller->lock);
	spare = labeller->prefix;
	labeller->prefix = prefix;
	pthread_mutex_unlock(&labeller->lock);
	return spare;
}

int frozen_prefix_open(struct frozen_prefix **result, const struct catalog_context *ctx,
		       const struct split *split, const struct thread_pool *pool, struct error *err)
{
	struct frozen_prefix *prefix = swap_spare(ctx->labeller, NULL);

	if (!prefix || prefix->block != split->block || prefix->hand_count != pool->threads) {
		frozen_prefix_destroy(prefix);
		prefix = calloc(1, sizeof(*prefix) + pool->threads * sizeof(*prefix->hands));
	}
	*result = prefix;
	if (!prefix)
		return error_memory(err);
	prefix->ctx = ctx;
	prefix->pool = pool;
	prefix->design = split_design(split);
	prefix->block = split->block;
	prefix->hand_count = pool->threads;
	return prefix->ready ? 0 : prepare(prefix, err);
}

void frozen_prefix_close(struct frozen_prefix *prefix)
{
	frozen_prefix_destroy(prefix && prefix->ready ? swap_spare(prefix->ctx->labeller, prefix) :
							prefix);
}

void frozen_prefix_destroy(struct frozen_prefix *prefix)
{
	if (!prefix)
		return;
	for (struct hand *hand = prefix->hands; hand < prefix->hands + prefix->hand_count; hand++) {
		decoder_destroy(hand->decoder);
		runner_destroy(hand->runner);
		free(hand->input);
	}
	gpu_engine_destroy(prefix->gpu_engine);
	engine_destroy(prefix->engine);
	free(prefix);
}

static int read_picture(void *context, size_t index, int thread, struct error *err)
{
	struct frozen_prefix *prefix = context;
	const struct preprocess *preprocess = &prefix->settings.preprocess;
	struct picture *picture = &prefix->pictures[index].jpeg.picture;
	struct frozen_prefix_photo *photo = prefix->photos[index];
	struct hand *hand = &prefix->hands[thread];

	hand->decoder = hand->decoder ?: decoder_create(&prefix->settings);
	picture->pixels = malloc(PIXEL_BYTES * preprocess->width * preprocess->height);
	if (!hand->decoder || !picture->pixels)
		return error_memory(err);
	if (original_decode(&photo->original, picture, prefix->ctx, hand->decoder, prefix->design,
			    &photo->problem)) {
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
	return ret ? device_give_up(prefix->ctx->labeller->loaded.device, ret, err) : 0;
}

static int run_on_cpu(void *context, size_t index, int thread, struct error *err)
{
	struct frozen_prefix *prefix = context;
	const struct picture *picture = &prefix->pictures[index].jpeg.picture;
	struct frozen_prefix_photo *photo = prefix->photos[index];
	struct hand *hand = &prefix->hands[thread];
	int ret = 0;

	if (photo->done || !picture->pixels)
		return 0;
	if (!hand->input) {
		hand->input = malloc((prefix->input_size + prefix->output_size) * sizeof(float));
		if (!hand->input)
			return error_memory(err);
		hand->output = hand->input + (prefix->engine ? prefix->input_size : 0);
	}
	picture_to_input(hand->input, picture, &prefix->settings.preprocess);
	if (prefix->engine) {
		ret = hand->runner ? 0 : runner_create(&hand->runner, prefix->engine, err);
		if (!ret)
			ret = runner_run(hand->runner, hand->output, hand->input, 1, err);
	}
	if (!ret && !cpu_all_finite(hand->output, prefix->output_size))
		ret = error_set(err, -ERANGE,
				"%s gives activations that are not finite: its weights are damaged",
				prefix->ctx->labeller->model->name);
	if (!ret)
		cpu_to_half(photo->activations, hand->output, prefix->output_size);
	photo->done = !ret;
	return ret;
}

int frozen_prefix_run(struct frozen_prefix *prefix, struct frozen_prefix_photo *const *photos,
		      size_t count, struct error *err)
{
	const struct device *device = prefix->ctx->labeller->loaded.device;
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
