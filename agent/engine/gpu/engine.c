// SPDX-License-Identifier: MIT
#include <math.h>
#include <stdlib.h>

#include "engine/gpu/batch_loader.h"

/* A feeder's share of the free memory for decoded pictures. nvJPEG takes about twice as much. */
#define DECODED_SHARE ((size_t)8 * FEEDER_LIMIT)
#define MOST_DECODED (512 * MIB)

_Static_assert(sizeof(struct label) == sizeof(struct cuda_label), "labels are copied as they are");

/* The network and the feeders may have half of what is free: the card may have other users. */
static int fitting_batch(const struct gpu_engine *engine, size_t free_memory)
{
	size_t network_size = network_photo_size(&engine->network);
	size_t photo_size = network_size + FEEDER_LIMIT * feeder_photo_size(engine);
	int batch = GPU_BATCH_LIMIT;

	while (batch > 1 &&
	       (batch * photo_size > free_memory / 2 ||
		batch * network_size > INT32_MAX * sizeof(half)))
		batch /= 2;
	return batch;
}

static int start(struct gpu_engine *engine, struct slice choices, struct error *err)
{
	size_t free_memory = engine->gpu->operations->free_memory(engine->gpu->device);
	int ret;

	engine->batch = fitting_batch(engine, free_memory);
	engine->decoded_size = MIN(MAX(free_memory / DECODED_SHARE, MIB), MOST_DECODED);
	for (;;) {
		ret = network_resize(&engine->network, engine->batch, choices, err);
		if (!ret)
			ret = feeder_create(&engine->idle[0], engine, err);
		if (ret != -ENOMEM || engine->batch == 1)
			break;
		engine->batch /= 2;
		engine->decoded_size /= 2;
	}
	engine->decode_batch = engine->batch;
	engine->idle_count = !ret;
	engine->feeder_count = !ret;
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
		.feeder_limit = FEEDER_LIMIT,
	};
	ret = network_load(&engine->network, gpu, graph, err);
	if (!ret)
		ret = start(engine, choices, err);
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
		feeder_destroy(engine->idle[--engine->idle_count]);
	for (int i = 0; i < engine->palette_count; i++) {
		colour_converter_release(&engine->palettes[i].converter);
		engine->gpu->operations->release(engine->gpu->device, engine->palettes[i].table);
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

/* Feeders are added while all are busy, until one does not fit. */
static struct feeder *take_feeder(struct gpu_engine *engine)
{
	struct feeder *feeder = NULL;

	pthread_mutex_lock(&engine->lock);
	if (!engine->idle_count && engine->feeder_count < engine->feeder_limit) {
		if (feeder_create(&feeder, engine, &(struct error){ 0 }))
			engine->feeder_limit = engine->feeder_count;
		else
			engine->feeder_count++;
	}
	while (!feeder && !engine->idle_count)
		pthread_cond_wait(&engine->has_idle, &engine->lock);
	if (!feeder)
		feeder = engine->idle[--engine->idle_count];
	pthread_mutex_unlock(&engine->lock);
	return feeder;
}

static void put_feeder(struct gpu_engine *engine, struct feeder *feeder)
{
	pthread_mutex_lock(&engine->lock);
	engine->idle[engine->idle_count++] = feeder;
	pthread_cond_signal(&engine->has_idle);
	pthread_mutex_unlock(&engine->lock);
}

/* The largest that @count photos fill more than half of. Its other places compute old inputs. */
static const struct program *program_for(const struct network *network, size_t count)
{
	int i = 0;

	while (i + 1 < network->program_count && 2 * count <= (size_t)network->programs[i].batch)
		i++;
	return &network->programs[i];
}

static int queue_network(struct feeder *feeder, size_t count, struct error *err)
{
	const struct network *network = &feeder->engine->network;
	const struct gpu_operations *operations = network->gpu->operations;
	struct gpu_queue *queue = network->queue;
	int ret = 0;

	for (size_t first = 0, part; !ret && first < count; first += part) {
		const struct program *program = program_for(network, count - first);

		part = MIN(count - first, (size_t)program->batch);
		ret = operations->copy(queue, network->input,
				       feeder->input + first * network->input_size,
				       part * network->input_size, err);
		if (!ret)
			ret = operations->perform(queue, program->recording, NULL, err);
		if (!ret)
			ret = operations->copy(queue,
					       feeder->features + first * network->feature_count,
					       network_value(network, program, network->plan.out),
					       part * network->feature_count * sizeof(half), err);
		if (!ret && network->kept)
			ret = operations->copy(queue, feeder->labels + first * network->kept,
					       network->labels,
					       part * network->kept * sizeof(struct label), err);
	}
	if (!ret)
		ret = operations->follow(feeder->queue, queue, err);
	if (ret)
		operations->wait(queue, &(struct error){ 0 });
	return ret;
}

static void deliver(const struct feeder *feeder, struct gpu_photo *photo, size_t index)
{
	const struct network *network = &feeder->engine->network;
	const half *features = feeder->features + index * network->feature_count;
	const struct label *labels = feeder->labels + index * network->kept;
	bool sound = true;

	if (feeder->pictures[index].skipped)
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
	struct feeder *feeder = take_feeder(engine);
	int ret;

	/* Waiting here keeps a batch that is slow to decode from holding up the network's queue. */
	ret = feeder_load(feeder, photos, count, err);
	if (!ret)
		ret = operations->wait(feeder->queue, err);
	if (!ret) {
		pthread_mutex_lock(&engine->network_lock);
		ret = queue_network(feeder, count, err);
		pthread_mutex_unlock(&engine->network_lock);
	}
	if (ret)
		operations->wait(feeder->queue, &(struct error){ 0 });
	else
		ret = operations->wait(feeder->queue, err);
	for (size_t i = 0; !ret && i < count; i++)
		deliver(feeder, photos[i], i);
	put_feeder(engine, feeder);
	return ret;
}
