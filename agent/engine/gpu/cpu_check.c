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
/* A right decoder that does not shrink as the CPU does is about 3% away. */
#define LARGE_TOLERANCE 0.08

struct subject {
	uint8_t *jpeg;
	size_t jpeg_size;
	struct gpu_photo decoded, encoded; /* by the host; for the device to decode */
	float *input, *scores;
	const float *expected; /* from the latest step */
	struct runner *runner; /* NULL for a large one */
};

struct guard {
	struct gpu_engine *engine;
	const struct network *network;
	struct engine *cpu, *classifier;
	struct subject subjects[PHOTOS];
	struct subject large[LARGE_PHOTOS]; /* for the decoder alone, to shrink by 2, 4 and 8 */
	half *halves; /* these two have room for any layer's output */
	float *got;
	struct cpu_check_report *report;
	struct error *err;
};

static int make_subject(struct guard *guard, struct subject *subject, int number, int zoom)
{
	const struct preprocess *preprocess = &guard->engine->preprocess;
	struct decode_settings settings = { .preprocess = *preprocess,
					    .pixel_limit = DEFAULT_PIXEL_LIMIT,
					    .seconds_limit = DECODE_SECONDS_LIMIT };
	size_t pixels = (size_t)preprocess->width * preprocess->height;
	struct picture *picture = &subject->decoded.jpeg.picture;
	unsigned int flags =
		OUTLINE_LARGE | (guard->engine->gpu->facts.shrinks ? OUTLINE_SHRINKS : 0);
	struct colour_converter colour = { 0 };
	int ret;

	/* The CPU shrinks it by just @zoom, so that both decoders should give the same pixels. */
	subject->jpeg = sample_make_jpeg(&subject->jpeg_size, preprocess->resize_width * 3 / 2 + 3,
					 preprocess->resize_height * 5 / 4 + 1, number, zoom);
	picture->pixels = malloc(pixels * PIXEL_BYTES);
	subject->input = calloc(3 * pixels, sizeof(float));
	subject->scores = calloc(guard->network->class_count + 1, sizeof(float));
	subject->decoded.features = calloc(guard->network->feature_count, sizeof(half));
	subject->decoded.labels = calloc(GPU_LABELS, sizeof(struct label));
	if (!subject->jpeg || !picture->pixels || !subject->input || !subject->scores ||
	    !subject->decoded.features || !subject->decoded.labels ||
	    !jpeg_outline(&subject->encoded.jpeg, subject->jpeg, subject->jpeg_size, &settings,
			  flags))
		return error_memory(guard->err);
	ret = jpeg_decode(picture, subject->jpeg, subject->jpeg_size, &settings, &colour,
			  guard->err);
	if (ret)
		return ret;
	picture_to_input(subject->input, picture, preprocess);
	return zoom > 1 ? 0 : runner_create(&subject->runner, guard->cpu, guard->err);
}

static void release_subject(struct subject *subject)
{
	runner_destroy(subject->runner);
	jpeg_outline_release(&subject->encoded.jpeg);
	free(subject->decoded.labels);
	free(subject->decoded.features);
	free(subject->decoded.jpeg.picture.pixels);
	free(subject->scores);
	free(subject->input);
	free(subject->jpeg);
}

static int judge(struct guard *guard, const float *expected, size_t count, bool large)
{
	double *worst = large ? &guard->report->large_error : &guard->report->worst_error;
	double error = 0, length = 0;

	for (size_t i = 0; i < count; i++) {
		error += pow(guard->got[i] - expected[i], 2);
		length += pow(expected[i], 2);
	}
	error = sqrt(error / fmax(length, 1e-12));
	*worst = fmax(*worst, error);
	if (!isfinite(error))
		return error_set(guard->err, -EDOM,
				 "its values are not finite, as when fp16 overflows");
	if (error <= (large ? LARGE_TOLERANCE : CPU_CHECK_TOLERANCE))
		return 0;
	return error_set(guard->err, -EDOM, "it differs from the CPU's by %.0f%%", 100 * error);
}

static int fetch(struct guard *guard, struct gpu_queue *queue, const void *values, size_t count)
{
	int ret = gpu_download(guard->engine->gpu, queue, guard->halves, values,
			       count * sizeof(half), guard->err);

	if (!ret)
		cpu_from_half(guard->got, guard->halves, count);
	return ret;
}

static int check_input(struct guard *guard, const struct subject *subject, size_t place)
{
	size_t count = guard->network->input_size / sizeof(half), kept = 0;
	struct feeder *feeder = guard->engine->idle[0];
	int ret = fetch(guard, feeder->queue, feeder->input + place * guard->network->input_size,
			count);

	for (size_t i = 0; !ret && i < count; i++)
		if (i % CUDA_INPUT_CHANNELS < 3)
			guard->got[kept++] = guard->got[i];
	if (ret)
		return ret;
	return judge(guard, subject->input, kept, !subject->runner);
}

/* A batch of @subjects in turn. */
static int check_decoder(struct guard *guard, struct subject *subjects, size_t count, size_t batch)
{
	struct feeder *feeder = guard->engine->idle[0];
	struct gpu_photo *photos[GPU_BATCH_LIMIT] = { 0 };
	int ret;

	for (size_t i = 0; i < batch; i++)
		photos[i] = &subjects[i % count].encoded;
	ret = feeder_load(feeder, photos, batch, guard->err);
	if (!ret)
		ret = guard->engine->gpu->operations->wait(feeder->queue, guard->err);
	for (size_t i = 0; !ret && i < batch; i++) {
		if (photos[i]->result != GPU_DONE || feeder->pictures[i].skipped)
			continue;
		guard->report->decodes = true;
		ret = check_input(guard, &subjects[i % count], i);
	}
	if (ret)
		error_prefix(guard->err, "JPEG decoding");
	if (ret == -EDOM && guard->engine->gpu->facts.shrinks)
		error_prefix(guard->err,
			     "with the hardware decoder (NDPIPE_NO_HARDWARE_JPEG=1 turns it off)");
	return ret;
}

/* A decoder may have one way for a single JPEG, another for many, and more for large ones. */
static int check_decoders(struct guard *guard)
{
	int ret = check_decoder(guard, guard->subjects, PHOTOS, 1);

	if (!ret)
		ret = check_decoder(guard, guard->subjects, PHOTOS, guard->engine->batch);
	for (int i = 0; !ret && i < LARGE_PHOTOS; i++) {
		int zoom = 2 << i;

		if (zoom == 8 && !guard->engine->gpu->facts.shrinks)
			break; /* the CPU decodes all of those */
		ret = make_subject(guard, &guard->large[i], i % PHOTOS, zoom);
		if (!ret)
			ret = check_decoder(guard, &guard->large[i], 1, 1);
		if (ret)
			error_prefix(guard->err, "a photo of %d times the input's size", zoom);
	}
	return ret;
}

/* The second photo goes in the last place, and the first in all the others. */
static int load_batch(struct guard *guard, int batch, struct gpu_photo **photos)
{
	const struct network *network = guard->network;
	const struct gpu_operations *operations = network->gpu->operations;
	struct feeder *feeder = guard->engine->idle[0];
	int ret;

	for (int i = 0; i < batch; i++)
		photos[i] = &guard->subjects[i == batch - 1].decoded;
	for (int i = 0; i < PHOTOS; i++)
		runner_load(guard->subjects[i].runner, guard->subjects[i].input);
	ret = feeder_load(feeder, photos, batch, guard->err);
	if (ret)
		return ret;
	ret = operations->copy(feeder->queue, network->input, feeder->input,
			       batch * network->input_size, guard->err);
	if (ret)
		return ret;
	return operations->wait(feeder->queue, guard->err);
}

static int check_step(struct guard *guard, const struct program *program, int index)
{
	const struct network *network = guard->network;
	const struct step *step = &network->plan.steps[index];
	const half *out = network_value(network, program, step->out);
	size_t count = shape_size(step->node->shape);
	int ret = step_queue(network, program, index, guard->err);

	for (int i = program->batch == 1; !ret && i < PHOTOS; i++) {
		struct subject *subject = &guard->subjects[i];

		ret = runner_step(subject->runner, index, &subject->expected, guard->err);
		if (!ret)
			ret = fetch(guard, network->queue, out + count * i * (program->batch - 1),
				    count);
		if (!ret)
			ret = judge(guard, subject->expected, count, false);
	}
	if (ret)
		step_name_in_error(network->graph, step, guard->err);
	return ret;
}

/* From the device's own features, which are in @guard->got. */
static int check_labels(struct guard *guard, const struct subject *subject)
{
	const struct label *labels = subject->decoded.labels;
	size_t count = guard->network->class_count;
	struct runner *runner;
	bool agrees = true, independent = guard->network->graph->multi_label;
	int ret = runner_create(&runner, guard->classifier, guard->err);

	if (!ret)
		ret = runner_run(runner, subject->scores, guard->got, 1, guard->err);
	runner_destroy(runner);
	if (ret)
		return ret;
	for (size_t i = 0; independent && i < count; i++)
		subject->scores[i] = 1 / (1 + expf(-subject->scores[i]));
	if (!independent)
		cpu_softmax(subject->scores, count);
	for (int i = 0; i < guard->network->kept; i++)
		agrees &= fabsf(labels[i].score - subject->scores[labels[i].index]) <=
			SCORE_TOLERANCE * labels[i].score + 1e-6;
	for (size_t i = 0; i < count; i++)
		agrees &= subject->scores[i] <= (1 + SCORE_TOLERANCE) * labels[0].score;
	return agrees ? 0 : error_set(guard->err, -EDOM, "head: its labels differ from the CPU's");
}

static int check_result(struct guard *guard, const struct subject *subject)
{
	size_t count = guard->network->feature_count;
	const float *expected = subject->expected;
	float *got = guard->got;
	int ret;

	cpu_from_half(got, subject->decoded.features, count);
	ret = judge(guard, expected, count, false);
	if (ret)
		return error_wrap(guard->err, ret, "the recorded pass");
	if (subject->decoded.result != GPU_DONE)
		return error_set(guard->err, -EDOM, "head: its scores are not finite");
	guard->report->worst_cosine = fmin(guard->report->worst_cosine,
					   cpu_dot(got, expected, count) / cpu_length(got, count) /
						   cpu_length(expected, count));
	return guard->classifier ? check_labels(guard, subject) : 0;
}

static int check_program(struct guard *guard, const struct program *program)
{
	struct gpu_photo *photos[GPU_BATCH_LIMIT];
	int ret = load_batch(guard, program->batch, photos);

	for (int i = 0; !ret && i < guard->network->plan.step_count; i++)
		ret = check_step(guard, program, i);
	if (!ret)
		ret = gpu_engine_run(guard->engine, photos, program->batch, guard->err);
	for (int i = program->batch == 1; !ret && i < PHOTOS; i++)
		ret = check_result(guard, &guard->subjects[i]);
	return ret;
}

static int prepare(struct guard *guard)
{
	const struct network *network = guard->network;
	struct block_range backbone = graph_backbone(network->graph);
	size_t most = MAX(network->plan.memory_size / sizeof(float), network->input_size);
	int ret;

	guard->halves = calloc(most, sizeof(*guard->halves));
	guard->got = calloc(most, sizeof(*guard->got));
	if (!guard->halves || !guard->got)
		return error_memory(guard->err);
	ret = engine_create(&guard->cpu, ENGINE_CPU, network->graph, backbone, guard->err);
	if (!ret && network->class_count)
		ret = engine_create(
			&guard->classifier, ENGINE_CPU, network->graph,
			(struct block_range){ .first = backbone.end, .end = backbone.end + 1 },
			guard->err);
	for (int i = 0; !ret && i < PHOTOS; i++)
		ret = make_subject(guard, &guard->subjects[i], i, 1);
	return ret;
}

int cpu_check_run(struct gpu_engine *engine, struct cpu_check_report *report, struct error *err)
{
	struct guard guard = {
		.engine = engine, .network = &engine->network, .report = report, .err = err
	};
	int ret;

	*report = (struct cpu_check_report){ .layers = engine->network.plan.step_count,
					     .worst_cosine = 1 };
	ret = prepare(&guard);
	if (!ret)
		ret = check_decoders(&guard);
	for (int i = 0; !ret && i < engine->network.program_count; i++)
		ret = check_program(&guard, &engine->network.programs[i]);

	/* After a failure, queued work may still refer to the subjects. */
	engine->gpu->operations->wait(engine->idle[0]->queue, &(struct error){ 0 });
	for (int i = 0; i < PHOTOS; i++)
		release_subject(&guard.subjects[i]);
	for (int i = 0; i < LARGE_PHOTOS; i++)
		release_subject(&guard.large[i]);
	engine_destroy(guard.classifier);
	engine_destroy(guard.cpu);
	free(guard.got);
	free(guard.halves);
	return ret;
}
