// SPDX-License-Identifier: MIT
/*
 * Two made-up photos, one at each end of a batch, go through the device and the CPU in step: the
 * decoder, every layer, and then the whole recorded pass, at each batch size.
 */
#include "engine/gpu/cpu_check.h"

#include <math.h>
#include <stdlib.h>

#include "engine/engine.h"
#include "engine/gpu/batch_loader.h"
#include "image/test_pictures.h"
#include "kernels/cpu/vector.h"

#define PHOTOS 2
#define LARGE_PHOTOS 3
#define SCORE_TOLERANCE 0.05
/* A correct decoder that shrinks in another way than the CPU's differs by about 3%. */
#define LARGE_TOLERANCE 0.08

struct test_photo {
	struct bytes jpeg;
	struct gpu_photo decoded, encoded; /* decoded by the host; left for the device to decode */
	float *input, *scores;
	const float *expected; /* from the latest step */
	struct runner *runner; /* NULL for a large one */
};

struct cpu_check {
	struct gpu_engine *engine;
	const struct network *network;
	struct engine *cpu, *classifier;
	struct test_photo samples[PHOTOS];
	struct test_photo large[LARGE_PHOTOS]; /* for the decoder alone, to shrink by 2, 4 and 8 */
	half *halves; /* these two have room for any layer's output */
	float *got;
	struct cpu_check_report *report;
	struct error *err;
};

static int make_sample(struct cpu_check *check, struct test_photo *sample, int number, int zoom)
{
	const struct preprocess *preprocess = &check->engine->preprocess;
	struct decode_settings settings = { .preprocess = *preprocess,
					    .pixel_limit = DEFAULT_PIXEL_LIMIT,
					    .seconds_limit = DECODE_SECONDS_LIMIT };
	size_t pixels = (size_t)preprocess->width * preprocess->height;
	struct picture *picture = &sample->decoded.jpeg.picture;
	unsigned int flags =
		OUTLINE_LARGE | (check->engine->gpu->facts.shrinks ? OUTLINE_SHRINKS : 0);
	struct colour_converter colour = { 0 };
	int ret;

	/* The CPU shrinks it by just @zoom, so that both decoders should give the same pixels. */
	ret = sample_make_jpeg(&sample->jpeg, preprocess->resize_width * 3 / 2 + 3,
			       preprocess->resize_height * 5 / 4 + 1, number, zoom, check->err);
	if (ret)
		return ret;
	picture->pixels = malloc(pixels * PIXEL_BYTES);
	sample->input = calloc(3 * pixels, sizeof(float));
	sample->scores = calloc(check->network->class_count + 1, sizeof(float));
	sample->decoded.features = calloc(check->network->feature_count, sizeof(half));
	sample->decoded.labels = calloc(GPU_LABELS, sizeof(struct label));
	if (!picture->pixels || !sample->input || !sample->scores || !sample->decoded.features ||
	    !sample->decoded.labels ||
	    !jpeg_outline(&sample->encoded.jpeg, sample->jpeg.data, sample->jpeg.size, &settings,
			  flags))
		return error_memory(check->err);
	ret = jpeg_decode(picture, sample->jpeg.data, sample->jpeg.size, &settings, &colour,
			  check->err);
	if (ret)
		return ret;
	picture_to_input(sample->input, picture, preprocess);
	return zoom > 1 ? 0 : runner_create(&sample->runner, check->cpu, check->err);
}

static void release_sample(struct test_photo *sample)
{
	runner_destroy(sample->runner);
	jpeg_outline_release(&sample->encoded.jpeg);
	free(sample->decoded.labels);
	free(sample->decoded.features);
	free(sample->decoded.jpeg.picture.pixels);
	free(sample->scores);
	free(sample->input);
	bytes_release(&sample->jpeg);
}

static int compare(struct cpu_check *check, const float *expected, size_t count, bool large)
{
	double *worst = large ? &check->report->large_error : &check->report->worst_error;
	double error = 0, length = 0;

	for (size_t i = 0; i < count; i++) {
		error += pow(check->got[i] - expected[i], 2);
		length += pow(expected[i], 2);
	}
	error = sqrt(error / fmax(length, 1e-12));
	*worst = fmax(*worst, error);
	if (!isfinite(error))
		return error_set(check->err, -EDOM,
				 "its values are not finite, as when fp16 overflows");
	if (error <= (large ? LARGE_TOLERANCE : CPU_CHECK_TOLERANCE))
		return 0;
	return error_set(check->err, -EDOM, "it differs from the CPU's by %.0f%%", 100 * error);
}

static int fetch(struct cpu_check *check, struct gpu_queue *queue, const void *values, size_t count)
{
	int ret = gpu_download(check->engine->gpu, queue, check->halves, values,
			       count * sizeof(half), check->err);

	if (!ret)
		cpu_from_half(check->got, check->halves, count);
	return ret;
}

/* Have the device decode a batch that repeats the @count @samples, and compare its input. */
static int check_decoder(struct cpu_check *check, struct test_photo *samples, size_t count,
			 size_t batch)
{
	struct batch_loader *loader = check->engine->idle[0];
	size_t input_size = check->network->input_size, values = input_size / sizeof(half);
	struct gpu_photo *photos[GPU_BATCH_LIMIT] = { 0 };
	int ret;

	for (size_t i = 0; i < batch; i++)
		photos[i] = &samples[i % count].encoded;
	ret = batch_loader_run(loader, photos, batch, check->err);
	if (!ret)
		ret = check->engine->gpu->operations->wait(loader->queue, check->err);
	for (size_t i = 0; !ret && i < batch; i++) {
		if (photos[i]->result != GPU_DONE || loader->pictures[i].skipped)
			continue;
		check->report->decodes = true;
		ret = fetch(check, loader->queue, loader->input + i * input_size, values);
		if (ret)
			break;
		for (size_t k = 0, kept = 0; k < values; k++)
			if (k % CUDA_INPUT_CHANNELS < 3)
				check->got[kept++] = check->got[k];
		ret = compare(check, samples[i % count].input, values / CUDA_INPUT_CHANNELS * 3,
			      !samples[i % count].runner);
	}
	if (ret)
		error_prefix(check->err, "JPEG decoding");
	if (ret == -EDOM && check->engine->gpu->facts.shrinks)
		error_prefix(check->err,
			     "with the hardware decoder (NDPIPE_NO_HARDWARE_JPEG=1 turns it off)");
	return ret;
}

/* A decoder may have one way for a single JPEG, another for many, and more for large ones. */
static int check_decoders(struct cpu_check *check)
{
	int ret = check_decoder(check, check->samples, PHOTOS, 1);

	if (!ret)
		ret = check_decoder(check, check->samples, PHOTOS, check->engine->batch);
	for (int i = 0; !ret && i < LARGE_PHOTOS; i++) {
		int zoom = 2 << i;

		if (zoom == 8 && !check->engine->gpu->facts.shrinks)
			break; /* the CPU decodes all of those */
		ret = make_sample(check, &check->large[i], i % PHOTOS, zoom);
		if (!ret)
			ret = check_decoder(check, &check->large[i], 1, 1);
		if (ret)
			error_prefix(check->err, "a photo of %d times the input's size", zoom);
	}
	return ret;
}

/* The second photo goes in the last place, and the first in all the others. */
static int load_batch(struct cpu_check *check, int batch, struct gpu_photo **photos)
{
	const struct network *network = check->network;
	const struct gpu_operations *operations = network->gpu->operations;
	struct batch_loader *loader = check->engine->idle[0];
	int ret;

	for (int i = 0; i < batch; i++)
		photos[i] = &check->samples[i == batch - 1].decoded;
	for (int i = 0; i < PHOTOS; i++)
		runner_load(check->samples[i].runner, check->samples[i].input);
	ret = batch_loader_run(loader, photos, batch, check->err);
	if (ret)
		return ret;
	ret = operations->copy(loader->queue, network->input, loader->input,
			       batch * network->input_size, check->err);
	if (ret)
		return ret;
	return operations->wait(loader->queue, check->err);
}

static int check_step(struct cpu_check *check, const struct program *program, int index)
{
	const struct network *network = check->network;
	const struct step *step = &network->plan.steps[index];
	const half *out = network_value(network, program, step->out);
	size_t count = shape_size(step->node->shape);
	int ret = step_queue(network, program, index, check->err);

	for (int i = program->batch == 1; !ret && i < PHOTOS; i++) {
		struct test_photo *sample = &check->samples[i];

		ret = runner_step(sample->runner, index, &sample->expected, check->err);
		if (!ret)
			ret = fetch(check, network->queue, out + count * i * (program->batch - 1),
				    count);
		if (!ret)
			ret = compare(check, sample->expected, count, false);
	}
	if (ret)
		step_name_in_error(network->graph, step, check->err);
	return ret;
}

/* From the device's own features, which are in @check->got. */
static int check_labels(struct cpu_check *check, const struct test_photo *sample)
{
	const struct label *labels = sample->decoded.labels;
	size_t count = check->network->class_count;
	struct runner *runner;
	bool agrees = true, independent = check->network->graph->multi_label;
	int ret = runner_create(&runner, check->classifier, check->err);

	if (!ret)
		ret = runner_run(runner, sample->scores, check->got, 1, check->err);
	runner_destroy(runner);
	if (ret)
		return ret;
	for (size_t i = 0; independent && i < count; i++)
		sample->scores[i] = 1 / (1 + expf(-sample->scores[i]));
	if (!independent)
		cpu_softmax(sample->scores, count);
	for (int i = 0; i < check->network->kept; i++)
		agrees &= fabsf(labels[i].score - sample->scores[labels[i].index]) <=
			SCORE_TOLERANCE * labels[i].score + 1e-6;
	for (size_t i = 0; i < count; i++)
		agrees &= sample->scores[i] <= (1 + SCORE_TOLERANCE) * labels[0].score;
	return agrees ? 0 : error_set(check->err, -EDOM, "head: its labels differ from the CPU's");
}

static int check_result(struct cpu_check *check, const struct test_photo *sample)
{
	size_t count = check->network->feature_count;
	const float *expected = sample->expected;
	float *got = check->got;
	int ret;

	cpu_from_half(got, sample->decoded.features, count);
	ret = compare(check, expected, count, false);
	if (ret)
		return error_wrap(check->err, ret, "the recorded pass");
	if (sample->decoded.result != GPU_DONE)
		return error_set(check->err, -EDOM, "head: its scores are not finite");
	check->report->worst_cosine = fmin(check->report->worst_cosine,
					   cpu_dot(got, expected, count) / cpu_length(got, count) /
						   cpu_length(expected, count));
	return check->classifier ? check_labels(check, sample) : 0;
}

static int check_program(struct cpu_check *check, const struct program *program)
{
	struct gpu_photo *photos[GPU_BATCH_LIMIT];
	int ret = load_batch(check, program->batch, photos);

	for (int i = 0; !ret && i < check->network->plan.step_count; i++)
		ret = check_step(check, program, i);
	if (!ret)
		ret = gpu_engine_run(check->engine, photos, program->batch, check->err);
	for (int i = program->batch == 1; !ret && i < PHOTOS; i++)
		ret = check_result(check, &check->samples[i]);
	return ret;
}

int cpu_check_run(struct gpu_engine *engine, struct cpu_check_report *report, struct error *err)
{
	struct cpu_check check = {
		.engine = engine, .network = &engine->network, .report = report, .err = err
	};
	const struct graph *graph = engine->network.graph;
	struct block_range backbone = graph_backbone(graph);
	struct block_range head = { .first = backbone.end, .end = backbone.end + 1 };
	size_t most =
		MAX(engine->network.plan.memory_size / sizeof(float), engine->network.input_size);
	int ret;

	*report = (struct cpu_check_report){ .layers = engine->network.plan.step_count,
					     .worst_cosine = 1 };
	check.halves = calloc(most, sizeof(*check.halves));
	check.got = calloc(most, sizeof(*check.got));
	ret = check.halves && check.got ? 0 : error_memory(err);
	if (!ret)
		ret = engine_create(&check.cpu, ENGINE_CPU, graph, backbone, err);
	if (!ret && engine->network.class_count)
		ret = engine_create(&check.classifier, ENGINE_CPU, graph, head, err);
	for (int i = 0; !ret && i < PHOTOS; i++)
		ret = make_sample(&check, &check.samples[i], i, 1);
	if (!ret)
		ret = check_decoders(&check);
	for (int i = 0; !ret && i < engine->network.program_count; i++)
		ret = check_program(&check, &engine->network.programs[i]);

	/* After a failure, queued work may still refer to the samples. */
	engine->gpu->operations->wait(engine->idle[0]->queue, &(struct error){ 0 });
	for (int i = 0; i < PHOTOS; i++)
		release_sample(&check.samples[i]);
	for (int i = 0; i < LARGE_PHOTOS; i++)
		release_sample(&check.large[i]);
	engine_destroy(check.classifier);
	engine_destroy(check.cpu);
	free(check.got);
	free(check.halves);
	return ret;
}
