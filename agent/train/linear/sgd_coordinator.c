// SPDX-License-Identifier: MIT
/*
 * Nesterov's momentum on the penalised cross-entropy, in whitened coordinates. Each class's step is
 * divided by the running size of its gradient, so the schedule alone says how far it can move.
 */
#include "train/linear/sgd_coordinator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"
#include "train/linear/sgd_protocol.h"
#include "train/linear/whitening.h"

#define SKETCHES 2
#define SET_UPS (1 + SKETCHES)
#define SKETCH_BATCH 8192

/* More examples call for longer weights, so the steps grow in both number and length. */
#define FEW_EXAMPLES 5000
#define MOST_GROWTH 3
#define TRIAL_STEPS 80
#define RATE 0.8

#define LEAST_BATCH 1024
#define LEAST_PASSES 4
#define WARM_UP 5
#define MOMENTUM 0.85f
#define SQUARES_MEMORY 0.97
/* A class's step is measured against this much of all classes' gradient, beside its own. */
#define COMMON_SHARE 0.3
/* In units of the whitening's bulk over the number of examples. */
#define PENALTY 0.12
/* Examples for each feature. */
#define AMPLE 20

/* A store's weight is absurd below the one, or above the other for each example in all stores. */
#define LEAST_WEIGHT 1e-9
#define MOST_WEIGHT 1000

struct schedule {
	size_t trial_steps, final_steps;
	double rate; /* the trial's; the final steps have half */
	uint32_t batch; /* 0 for all */
};

struct sgd_coordinator {
	struct sgd_coordinator_settings settings;
	struct schedule schedule;
	size_t spoken; /* messages */
	bool finished;
	struct whitening whitening;
	struct compressor compressor; /* owes the stores what their shadow weights lack */

	/* Sums of the answers. */
	double weight, *mean, *variance, trace;
	float *sketch, *gradient;

	double *squares; /* of each class's gradient, as a running mean */
	size_t size; /* of the gradient, and each of these */
	float *whitened, *momentum, *trial, *weights;
};

static struct schedule plan(const struct sgd_coordinator_settings *settings)
{
	double plenty = fmax((double)settings->examples / FEW_EXAMPLES, 1);
	double growth = fmin(sqrt(sqrt(plenty)), MOST_GROWTH);
	size_t steps = (size_t)(TRIAL_STEPS * growth);
	uint64_t batch = MAX(settings->examples / steps * LEAST_PASSES,
			     MAX(4 * settings->class_count, LEAST_BATCH));

	return (struct schedule){ .trial_steps = steps,
				  .final_steps = settings->held_out ? steps / 3 : 0,
				  .rate = RATE * growth,
				  .batch =
					  batch < settings->examples ? MIN(batch, UINT32_MAX) : 0 };
}

static struct compress_format format_of(const struct sgd_coordinator_settings *settings)
{
	return (struct compress_format){ .compression = settings->compression,
					 .rows = settings->class_count,
					 .columns = settings->feature_count + 1 };
}

static int prepare(struct sgd_coordinator *coordinator, struct error *err)
{
	const struct sgd_coordinator_settings *settings = &coordinator->settings;
	size_t classes = settings->class_count, count = settings->feature_count;
	size_t size = classes * (count + 1), sketch = whitening_rank(classes, count) * count;
	int ret;

	coordinator->size = size;
	coordinator->mean = calloc(2 * count + classes, sizeof(double));
	coordinator->gradient = calloc(5 * size + sketch, sizeof(float));
	if (!coordinator->mean || !coordinator->gradient)
		return error_memory(err);
	coordinator->variance = coordinator->mean + count;
	coordinator->squares = coordinator->variance + count;
	coordinator->whitened = coordinator->gradient + size;
	coordinator->momentum = coordinator->whitened + size;
	coordinator->trial = coordinator->momentum + size;
	coordinator->weights = coordinator->trial + size;
	coordinator->sketch = coordinator->weights + size;
	ret = whitening_init(&coordinator->whitening, classes, count, settings->independent, err);
	if (ret)
		return ret;
	return compressor_init(&coordinator->compressor, format_of(settings), ~settings->seed, err);
}

int sgd_coordinator_create(struct sgd_coordinator **coordinator,
			   const struct sgd_coordinator_settings *settings, struct error *err)
{
	int ret;

	*coordinator = NULL;
	if (!settings->class_count || !settings->feature_count || !settings->examples ||
	    settings->compression >= COMPRESSION_COUNT)
		return error_set(err, -EINVAL, "training needs classes, features and examples");
	*coordinator = malloc(sizeof(**coordinator));
	if (!*coordinator)
		return error_memory(err);
	**coordinator =
		(struct sgd_coordinator){ .settings = *settings, .schedule = plan(settings) };
	ret = prepare(*coordinator, err);
	if (ret) {
		sgd_coordinator_destroy(*coordinator);
		*coordinator = NULL;
	}
	return ret;
}

void sgd_coordinator_destroy(struct sgd_coordinator *coordinator)
{
	if (!coordinator)
		return;
	whitening_release(&coordinator->whitening);
	compressor_release(&coordinator->compressor);
	free(coordinator->mean);
	free(coordinator->gradient);
	free(coordinator);
}

static double double_at(struct slice in, size_t index)
{
	double value;

	memcpy(&value, in.data + index * sizeof(value), sizeof(value));
	return value;
}

static int hear_moments(struct sgd_coordinator *coordinator, struct slice in, struct error *err)
{
	size_t count = coordinator->settings.feature_count;
	double weight = in.size == (1 + 2 * count) * sizeof(double) ? double_at(in, 0) : -1, shard;
	bool sound = !weight ||
		(weight >= LEAST_WEIGHT &&
		 weight <= MOST_WEIGHT * (double)coordinator->settings.examples);

	for (size_t i = 1; sound && i <= count; i++)
		sound = fabs(double_at(in, i)) <= FEATURE_MOST && double_at(in, count + i) >= 0 &&
			double_at(in, count + i) <= 2.0 * FEATURE_MOST * FEATURE_MOST;
	if (!sound)
		return error_malformed(err, "the features' moments are cut short or absurd");
	coordinator->weight += weight;
	shard = weight ? weight / coordinator->weight : 0;
	for (size_t i = 0; i < count; i++) {
		double gap = double_at(in, 1 + i) - coordinator->mean[i];

		coordinator->mean[i] += shard * gap;
		coordinator->variance[i] =
			(1 - shard) * (coordinator->variance[i] + shard * gap * gap) +
			shard * double_at(in, 1 + count + i);
	}
	return 0;
}

static int hear_sketch(struct sgd_coordinator *coordinator, struct slice in, struct error *err)
{
	size_t count = coordinator->whitening.rank * coordinator->settings.feature_count;
	double trace;
	float *sketch;
	int ret;

	if (!slice_take(&in, &trace, sizeof(trace)) || !(trace >= 0 && trace <= MOST_TRACE))
		return error_malformed(err, "the features' variance is absurd");
	sketch = malloc(count * sizeof(float));
	ret = sketch ? sketch_unpack(in, sketch, count, err) : error_memory(err);
	if (!ret) {
		cpu_add_scaled(coordinator->sketch, sketch, (float)trace, count);
		coordinator->trace += trace;
	}
	free(sketch);
	return ret;
}

int sgd_coordinator_receive(struct sgd_coordinator *coordinator, struct slice in, struct error *err)
{
	if (!coordinator->spoken || coordinator->finished)
		return error_malformed(err, "an answer came to no question");
	if (coordinator->spoken <= SET_UPS)
		return (coordinator->spoken == 1 ? hear_moments : hear_sketch)(coordinator, in,
									       err);
	return compress_add(coordinator->gradient, coordinator->compressor.format, in, err);
}

/* Each phase warms up, holds its rate for half its steps, and then slows to a stop. */
static double rate_at(struct schedule schedule, size_t step)
{
	bool trial = step < schedule.trial_steps;
	double at = (double)(trial ? step : step - schedule.trial_steps);
	double steps = (double)(trial ? schedule.trial_steps : schedule.final_steps);

	return schedule.rate / (trial ? 1 : 2) *
		fmin(fmin((at + 1) / WARM_UP, 1), 2 - 2 * at / steps);
}

/*
 * There is no search for it. The second term is about the curvature along a faint axis: that much
 * shrinks all directions nearly alike, which calibration undoes, and steadies a head with few
 * examples for each feature.
 */
static double choose_penalty(const struct sgd_coordinator_settings *settings,
			     const struct whitening *whitening)
{
	double examples = (double)settings->examples;
	double want = fmin(AMPLE * (double)settings->feature_count / examples, 1);

	return PENALTY * whitening->bulk / examples +
		want * whitening->faint / (double)MAX(settings->class_count, 2);
}

/* As on one machine, it is on the weights for raw features, bias aside. */
static int add_penalty(struct sgd_coordinator *coordinator, struct error *err)
{
	size_t width = coordinator->settings.feature_count + 1;
	double penalty = choose_penalty(&coordinator->settings, &coordinator->whitening);
	float *pull = coordinator->weights; /* which is free until the end */
	int ret = whitening_weights(&coordinator->whitening, pull, coordinator->whitened, err);

#pragma omp simd
	for (size_t i = 0; i < coordinator->size; i++)
		pull[i] *= (float)penalty;
	for (size_t i = width; i <= coordinator->size; i += width)
		pull[i - 1] = 0;
	if (!ret)
		ret = whitening_gradient(&coordinator->whitening, pull, err);
	cpu_add_scaled(coordinator->gradient, pull, 1, coordinator->size);
	return ret;
}

static void move(struct sgd_coordinator *coordinator, size_t step)
{
	size_t classes = coordinator->settings.class_count,
	       width = coordinator->settings.feature_count + 1;
	double fresh = (1 - SQUARES_MEMORY) / (1 - pow(SQUARES_MEMORY, (double)step + 1)),
	       common = 0;
	float *gradient = coordinator->gradient, *momentum = coordinator->momentum;

#pragma omp simd
	for (size_t i = 0; i < coordinator->size; i++) {
		momentum[i] = MOMENTUM * momentum[i] + (1 - MOMENTUM) * gradient[i];
		gradient[i] = MOMENTUM * momentum[i] + (1 - MOMENTUM) * gradient[i];
	}
	for (size_t c = 0; c < classes; c++) {
		double length = cpu_length(gradient + c * width, width);

		coordinator->squares[c] += fresh * (length * length - coordinator->squares[c]);
		common += coordinator->squares[c] / (double)classes;
	}
	for (size_t c = 0; c < classes; c++, gradient += width) {
		double size =
			sqrt((1 - COMMON_SHARE) * coordinator->squares[c] + COMMON_SHARE * common);
		float gain = (float)(-rate_at(coordinator->schedule, step) / size);

		cpu_add_scaled(coordinator->whitened + c * width, gradient, gain, width);
		cpu_add_scaled(coordinator->compressor.pending + c * width, gradient, gain, width);
	}
	memset(coordinator->gradient, 0, coordinator->size * sizeof(float));
}

static void add_order(struct bytes *out, enum order_kind kind, uint32_t batch)
{
	bytes_add(out, &(struct sgd_command){ .kind = kind, .batch = batch },
		  sizeof(struct sgd_command));
}

static int take_step(struct sgd_coordinator *coordinator, size_t step, struct bytes *out,
		     struct error *err)
{
	struct schedule schedule = coordinator->schedule;
	int ret = add_penalty(coordinator, err);

	if (ret)
		return ret;
	move(coordinator, step++);
	if (step == schedule.trial_steps)
		ret = whitening_weights(&coordinator->whitening, coordinator->trial,
					coordinator->whitened, err);
	if (ret)
		return ret;
	if (step < schedule.trial_steps + schedule.final_steps) {
		add_order(out, step < schedule.trial_steps ? SGD_TRIAL : SGD_FINAL, schedule.batch);
		return compressor_send(&coordinator->compressor, out, err);
	}
	ret = whitening_weights(&coordinator->whitening, coordinator->weights,
				coordinator->whitened, err);
	if (!ret && !cpu_all_finite(coordinator->trial, 2 * coordinator->size))
		ret = error_set(err, -EDOM, "the weights came out as no numbers");
	coordinator->finished = !ret;
	return ret;
}

static int set_up(struct sgd_coordinator *coordinator, struct bytes *out, struct error *err)
{
	const struct sgd_coordinator_settings *settings = &coordinator->settings;
	struct whitening *whitening = &coordinator->whitening;
	bool last = coordinator->spoken == SET_UPS;
	int ret;

	if (!coordinator->weight)
		return error_set(err, -ENODATA, "no store has any examples");
	if (coordinator->spoken == 1)
		ret = whitening_standardise(whitening, coordinator->mean, coordinator->variance,
					    settings->seed, err);
	else
		ret = whitening_iterate(whitening, coordinator->sketch, coordinator->trace, last,
					settings->examples, err);
	if (ret)
		return ret;
	coordinator->trace = 0;
	memset(coordinator->sketch, 0, whitening->rank * settings->feature_count * sizeof(float));
	if (last)
		add_order(out, SGD_BEGIN, coordinator->schedule.batch);
	else
		add_order(out, SGD_SKETCH, settings->examples > SKETCH_BATCH ? SKETCH_BATCH : 0);
	bytes_add(out, &coordinator->weight, sizeof(double));
	return whitening_pack(whitening, out, err);
}

int sgd_coordinator_send(struct sgd_coordinator *coordinator, struct bytes *out, struct error *err)
{
	const struct sgd_coordinator_settings *settings = &coordinator->settings;
	struct opening opening = { .class_count = settings->class_count,
				   .feature_count = settings->feature_count,
				   .independent = settings->independent,
				   .compression = settings->compression,
				   .seed = settings->seed };
	int ret = 0;

	if (!coordinator->spoken) {
		add_order(out, SGD_OPEN, 0);
		bytes_add(out, &opening, sizeof(opening));
	} else if (coordinator->spoken <= SET_UPS) {
		ret = set_up(coordinator, out, err);
	} else if (!coordinator->finished) {
		ret = take_step(coordinator, coordinator->spoken - SET_UPS - 1, out, err);
	}
	if (ret || coordinator->finished)
		return ret;
	coordinator->spoken++;
	return out->failed ? error_memory(err) : 1;
}

const float *sgd_coordinator_trial(const struct sgd_coordinator *coordinator)
{
	return coordinator->trial;
}

const float *sgd_coordinator_weights(const struct sgd_coordinator *coordinator)
{
	return coordinator->weights;
}

size_t sgd_coordinator_payload(const struct sgd_coordinator *coordinator)
{
	return compress_size(coordinator->compressor.format);
}

struct sgd_coordinator_forecast
sgd_coordinator_predict(const struct sgd_coordinator_settings *settings)
{
	struct compress_format format = format_of(settings);
	struct schedule schedule = plan(settings);
	size_t count = settings->feature_count, rank = whitening_rank(format.rows, count);
	size_t steps = schedule.trial_steps + schedule.final_steps;
	size_t sketch = sizeof(double) + rank * count * sizeof(uint16_t) + 3;
	size_t whitening = sizeof(struct sgd_command) + (2 * count + rank) * sizeof(float) + sketch;
	double batch = (double)(schedule.batch ?: settings->examples);
	double held = fmin((double)settings->held_out / fmax((double)settings->examples, 1), 1);
	/* Whitening there and back, and the passes over the weights around it. */
	double work = (double)(format.rows * format.columns) * (8 * (double)rank + 200);

	return (struct sgd_coordinator_forecast){
		.steps = steps,
		.set_ups = SET_UPS,
		.up = compress_size(format),
		.down = sizeof(struct sgd_command) + compress_size(format),
		.set_up_up = (1 + 2 * count) * sizeof(double) + SKETCHES * sketch,
		.set_up_down =
			sizeof(struct sgd_command) + sizeof(struct opening) + SET_UPS * whitening,
		.visits = (uint64_t)(batch * ((double)steps - held * (double)schedule.trial_steps)),
		.store_work = work + compress_send_work(format) + compress_add_work(format),
		.tuner_work = work + compress_send_work(format),
		.hearing_work = compress_add_work(format),
	};
}
