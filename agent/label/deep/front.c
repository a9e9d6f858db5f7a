// SPDX-License-Identifier: MIT
#include "label/deep/front.h"

#include <stdlib.h>

#include "kernels/cpu/vector.h"

/* What one of the crew's threads has, from when it first needs it. */
struct hand {
	struct decoder *decoder;
	struct runner *runner;
	float *input, *output;
};

struct front {
	const struct site *site; /* these three are its present user's */
	const struct crew *crew;
	const struct copy_design *design;

	int block, hand_count;
	bool ready;
	struct decode_settings settings;
	size_t input_size, output_size;
	struct engine *engine; /* NULL if no block is frozen */

	struct model cut; /* a view of the model that ends at the split, for the GPU */
	struct gpu_engine *gpu_engine;

	/* Of one run. */
	struct front_photo *const *photos;
	struct gpu_photo *pictures;

	struct hand hands[];
};

static int start_gpu(struct front *front, int block, struct error *err)
{
	const struct labeller *labeller = front->site->labeller;
	struct digest parts[2] = { labeller->model->key };
	struct graph *graph = &front->cut.graph;
	int ret;

	/* The guard remembers its passes by the model's key. */
	front->cut = *labeller->model;
	memcpy(&parts[1], &block, sizeof(block));
	if (digest_memory(&front->cut.key, parts, sizeof(parts)))
		return error_memory(err);
	graph->block_count = block;
	graph->node_count = graph->blocks[block].first;
	ret = device_load(labeller->device, &front->gpu_engine, &front->cut, NULL, err);
	return ret ? device_give_up(labeller->device, ret, err) : 0;
}

static int prepare(struct front *front, struct error *err)
{
	const struct labeller *labeller = front->site->labeller;
	const struct graph *graph = &labeller->model->graph;
	int ret = 0;

	front->settings = front->site->limits;
	front->settings.preprocess = labeller->model->config.preprocess;
	front->input_size = shape_size(graph->nodes[0].shape);
	front->output_size = shape_size(graph->nodes[graph->blocks[front->block].first - 1].shape);
	if (front->block)
		ret = engine_create(&front->engine, ENGINE_CPU, graph,
				    (struct block_range){ 0, front->block }, err);
	if (!ret && front->block && device_gpu(labeller->device))
		ret = start_gpu(front, front->block, err);
	front->ready = !ret;
	return ret;
}

static struct front *swap_spare(struct labeller *labeller, struct front *front)
{
	struct front *spare;

	pthread_mutex_lock(&labeller->lock);
	spare = labeller->front;
	labeller->front = front;
	pthread_mutex_unlock(&labeller->lock);
	return spare;
}

int front_open(struct front **result, const struct site *site, const struct split *split,
	       const struct crew *crew, struct error *err)
{
	struct front *front = swap_spare(site->labeller, NULL);

	if (!front || front->block != split->block || front->hand_count != crew->threads) {
		front_destroy(front);
		front = calloc(1, sizeof(*front) + crew->threads * sizeof(*front->hands));
	}
	*result = front;
	if (!front)
		return error_memory(err);
	front->site = site;
	front->crew = crew;
	front->design = split_design(split);
	front->block = split->block;
	front->hand_count = crew->threads;
	return front->ready ? 0 : prepare(front, err);
}

void front_close(struct front *front)
{
	front_destroy(front && front->ready ? swap_spare(front->site->labeller, front) : front);
}

void front_destroy(struct front *front)
{
	if (!front)
		return;
	for (struct hand *hand = front->hands; hand < front->hands + front->hand_count; hand++) {
		decoder_destroy(hand->decoder);
		runner_destroy(hand->runner);
		free(hand->input);
	}
	gpu_engine_destroy(front->gpu_engine);
	engine_destroy(front->engine);
	free(front);
}

static int read_picture(void *context, size_t index, int thread, struct error *err)
{
	struct front *front = context;
	const struct preprocess *preprocess = &front->settings.preprocess;
	struct picture *picture = &front->pictures[index].jpeg.picture;
	struct front_photo *photo = front->photos[index];
	struct hand *hand = &front->hands[thread];

	hand->decoder = hand->decoder ?: decoder_create(&front->settings);
	picture->pixels = malloc(PIXEL_BYTES * preprocess->width * preprocess->height);
	if (!hand->decoder || !picture->pixels)
		return error_memory(err);
	if (original_decode(&photo->original, picture, front->site, hand->decoder, front->design,
			    &photo->problem)) {
		free(picture->pixels);
		picture->pixels = NULL;
	}
	return 0;
}

static int run_batch(struct front *front, size_t *next, size_t count, struct error *err)
{
	struct gpu_photo *batch[GPU_BATCH_LIMIT];
	struct label none;
	size_t size = 0;
	int ret;

	for (; *next < count && size < gpu_engine_batch(front->gpu_engine); ++*next) {
		struct gpu_photo *picture = &front->pictures[*next];

		picture->features = front->photos[*next]->activations;
		picture->labels = &none;
		if (picture->jpeg.picture.pixels)
			batch[size++] = picture;
	}
	ret = size ? gpu_engine_run(front->gpu_engine, batch, size, err) : 0;
	for (size_t i = 0; !ret && i < size; i++)
		front->photos[batch[i] - front->pictures]->done = batch[i]->result == GPU_DONE;
	return ret ? device_give_up(front->site->labeller->device, ret, err) : 0;
}

static int run_on_cpu(void *context, size_t index, int thread, struct error *err)
{
	struct front *front = context;
	const struct picture *picture = &front->pictures[index].jpeg.picture;
	struct front_photo *photo = front->photos[index];
	struct hand *hand = &front->hands[thread];
	int ret = 0;

	if (photo->done || !picture->pixels)
		return 0;
	if (!hand->input) {
		hand->input = malloc((front->input_size + front->output_size) * sizeof(float));
		if (!hand->input)
			return error_memory(err);
		hand->output = hand->input + (front->engine ? front->input_size : 0);
	}
	picture_to_input(hand->input, picture, &front->settings.preprocess);
	if (front->engine) {
		ret = hand->runner ? 0 : runner_create(&hand->runner, front->engine, err);
		ret = ret ?: runner_run(hand->runner, hand->output, hand->input, 1, err);
	}
	if (!ret && !cpu_all_finite(hand->output, front->output_size))
		ret = error_set(err, -ERANGE,
				"%s gives activations that are not finite: its weights are damaged",
				front->site->labeller->model->name);
	if (!ret)
		cpu_to_half(photo->activations, hand->output, front->output_size);
	photo->done = !ret;
	return ret;
}

int front_run(struct front *front, struct front_photo *const *photos, size_t count,
	      struct error *err)
{
	const struct device *device = front->site->labeller->device;
	int ret;

	front->photos = photos;
	front->pictures = calloc(count, sizeof(*front->pictures));
	if (!front->pictures)
		return error_memory(err);
	ret = crew_run(front->crew, count, read_picture, front, err);
	for (size_t next = 0; !ret && front->gpu_engine && device_gpu(device) && next < count;)
		ret = run_batch(front, &next, count, err);
	ret = ret ?: crew_run(front->crew, count, run_on_cpu, front, err);
	for (size_t i = 0; i < count; i++)
		free(front->pictures[i].jpeg.picture.pixels);
	free(front->pictures);
	return ret;
}
