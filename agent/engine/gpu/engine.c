// SPDX-License-Identifier: MIT
#include <math.h>
#include <stdlib.h>

#include "engine/gpu/batch_loader.h"

/* A loader's decoded pictures get 1/DECODED_SHARE of the free memory; nvJPEG needs twice that. */
#define DECODED_SHARE ((size_t)8 * LOADER_LIMIT)
#define MOST_DECODED (512 * MIB)

_Static_assert(sizeof(struct label) == sizeof(struct cuda_label), "labels are copied as they are");

/*
 * Choose the batch size, and allocate for it. The network and the loaders may have half of the
 * memory that is free, since the card may have other users.
 */
static int allocate_batch(struct gpu_engine *engine, struct slice choices, struct error *err)
{
	size_t free_memory = engine->gpu->operations->free_memory(engine->gpu->device);
	size_t network_size = network_photo_size(&engine->network);
	size_t photo_size = network_size + LOADER_LIMIT * batch_loader_photo_size(engine);
	int ret;

	engine->batch = GPU_BATCH_LIMIT;
	while (engine->batch > 1 &&
	       (engine->batch * photo_size > free_memory / 2 ||
		engine->batch * network_size > INT32_MAX * sizeof(half)))
		engine->batch /= 2;
	engine->decoded_size = MIN(MAX(free_memory / DECODED_SHARE, MIB), MOST_DECODED);
	for (;;) {
		ret = network_resize(&engine->network, engine->batch, choices, err);
		if (!ret)
			ret = batch_loader_create(&engine->idle[0], engine, err);
		if (ret != -ENOMEM || engine->batch == 1)
			break;
		engine->batch /= 2;
		engine->decoded_size /= 2;
	}
	engine->decode_batch = engine->batch;
	engine->idle_count = !ret;
	engine->loader_count = !ret;
	return ret;
}

int gpu_engine_create(struct gpu_engine **result, const struct gpu *gpu, const struct graph *graph,
		      const struct preprocess *preprocess, struct slice choices, struct error *err)
{
	struct gpu_engine *engine = malloc(sizeof(*engine));
	int ret;

	*result = NULL;
	if (!engine)
		return error_memory(err);
	*engine = (struct gpu_engine){
		.gpu = gpu,
		.preprocess = *preprocess,
		.network_lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.has_idle = PTHREAD_COND_INITIALIZER,
		.loader_limit = LOADER_LIMIT,
	};
	ret = network_load(&engine->network, gpu, graph, err);
	if (!ret)
		ret = allocate_batch(engine, choices, err);
	if (ret)
		gpu_engine_destroy(engine);
	else
		*result = engine;
	return ret;
}

void gpu_engine_destroy(struct gpu_engine *engine)
{
	if (!engine)
		return;
	network_release(&engine->network);
	while (engine->idle_count)
		batch_loader_destroy(engine->idle[--engine->idle_count]);
	for (int i = 0; i < engine->colour_table_count; i++) {
		colour_converter_release(&engine->colour_tables[i].converter);
		engine->gpu->operations->release(engine->gpu->device,
						 engine->colour_tables[i].table);
	}
	free(engine);
}

size_t gpu_engine_batch(const struct gpu_engine *engine)
{
	return engine->batch;
}

void gpu_engine_save_choices(const struct gpu_engine *engine, struct bytes *out)
{
	network_save_choices(&engine->network, out);
}

size_t gpu_engine_kept(const struct gpu_engine *engine)
{
	return engine->network.kept;
}

/* Loaders are added while all are busy, until one does not fit. */
static struct batch_loader *take_loader(struct gpu_engine *engine)
{
	struct batch_loader *loader = NULL;

	pthread_mutex_lock(&engine->lock);
	if (!engine->idle_count && engine->loader_count < engine->loader_limit) {
		if (batch_loader_create(&loader, engine, &(struct error){ 0 }))
			engine->loader_limit = engine->loader_count;
		else
			engine->loader_count++;
	}
	while (!loader && !engine->idle_count)
		pthread_cond_wait(&engine->has_idle, &engine->lock);
	if (!loader)
		loader = engine->idle[--engine->idle_count];
	pthread_mutex_unlock(&engine->lock);
	return loader;
}

/*
 * The largest program that @count photos fill more than half of. The rest of its batch computes
 * stale inputs, whose results are ignored.
 */
static const struct program *program_for(const struct network *network, size_t count)
{
	int i = 0;

	while (i + 1 < network->program_count && 2 * count <= (size_t)network->programs[i].batch)
		i++;
	return &network->programs[i];
}

static int queue_network(struct batch_loader *loader, size_t count, struct error *err)
{
	const struct network *network = &loader->engine->network;
	const struct gpu_operations *operations = network->gpu->operations;
	struct gpu_queue *queue = network->queue;
	int ret = 0;

	for (size_t first = 0, part; !ret && first < count; first += part) {
		const struct program *program = program_for(network, count - first);

		part = MIN(count - first, (size_t)program->batch);
		ret = operations->copy(queue, network->input,
				       loader->input + first * network->input_size,
				       part * network->input_size, err);
		if (!ret)
			ret = operations->perform(queue, program->recording, NULL, err);
		if (!ret)
			ret = operations->copy(queue,
					       loader->features + first * network->feature_count,
					       network_value(network, program, network->plan.out),
					       part * network->feature_count * sizeof(half), err);
		if (!ret && network->kept)
			ret = operations->copy(queue, loader->labels + first * network->kept,
					       network->labels,
					       part * network->kept * sizeof(struct label), err);
	}
	if (!ret)
		ret = operations->follow(loader->queue, queue, err);
	if (ret)
		operations->wait(queue, &(struct error){ 0 });
	return ret;
}

static void deliver(const struct batch_loader *loader, struct gpu_photo *photo, size_t index)
{
	const struct network *network = &loader->engine->network;
	const half *features = loader->features + index * network->feature_count;
	const struct label *labels = loader->labels + index * network->kept;
	bool sound = true;

	if (loader->pictures[index].skipped)
		photo->result = GPU_UNDECODED;
	if (photo->result != GPU_DONE)
		return;
	for (size_t i = 0; i < network->feature_count; i++)
		sound &= half_is_finite(features[i]);
	for (int i = 0; i < network->kept; i++)
		sound &= labels[i].index < network->class_count && isfinite(labels[i].score);
	memcpy(photo->features, features, network->feature_count * sizeof(*features));
	memcpy(photo->labels, labels, network->kept * sizeof(*labels));
	photo->result = sound ? GPU_DONE : GPU_OVERFLOWED;
}

int gpu_engine_run(struct gpu_engine *engine, struct gpu_photo *const *photos, size_t count,
		   struct error *err)
{
	const struct gpu_operations *operations = engine->gpu->operations;
	struct batch_loader *loader = take_loader(engine);
	int ret;

	/* Waiting here keeps a batch that is slow to decode from holding up the network's queue. */
	ret = batch_loader_run(loader, photos, count, err);
	if (!ret)
		ret = operations->wait(loader->queue, err);
	if (!ret) {
		pthread_mutex_lock(&engine->network_lock);
		ret = queue_network(loader, count, err);
		pthread_mutex_unlock(&engine->network_lock);
	}
	if (ret)
		operations->wait(loader->queue, &(struct error){ 0 });
	else
		ret = operations->wait(loader->queue, err);
	for (size_t i = 0; !ret && i < count; i++)
		deliver(loader, photos[i], i);
	pthread_mutex_lock(&engine->lock);
	engine->idle[engine->idle_count++] = loader;
	pthread_cond_signal(&engine->has_idle);
	pthread_mutex_unlock(&engine->lock);
	return ret;
}
