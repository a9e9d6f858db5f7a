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

#define SKETCHES 2
#define SET_UPS (1 + SKETCHES)
#define SKETCH_BATCH 8192

/* More examples call for longer weights, so the steps grow in both number and length. */
#define FEW_EXAMPLES 5000
#define MOST_GROWTH 3
#define VALIDATION_STEPS 80
#define RATE 0.8

#define LEAST_BATCH 1024
#define LEAST_PASSES 4
#define WARM_UP 5
#define MOMENTUM 0.85f
#define SQUARES_MEMORY 0.97
/* A class's step is measured against this much of all classes' gradient, beside its own. */
#define COMMON_FRACTION 0.3
/* In units of the whitening's bulk over the number of examples. */
#define PENALTY 0.12
/* Examples for each feature. */
#define AMPLE 20

/* The bounds on a shard's weight. The second is for each example in all shards. */
#define LEAST_WEIGHT 1e-9
#define MOST_WEIGHT 1000

/* Roughly, the bytes of a request's small fields. */
#define STEP_HEADER 8
#define OPENING_BYTES 32

/* First come steps without the held-out examples, which give the validation weights. */
struct schedule {
	size_t validation_steps, final_steps;
	double rate; /* of the former; the final steps have half */
	uint32_t batch; /* 0 for all */
};

struct coordinator {
	struct training_session *session;
	struct sgd_settings settings;
	struct schedule schedule;
	struct whitening whitening;
	struct compressor compressor; /* of the steps, on their way to the shards */
	struct bytes packed; /* the bulk of the next request */

	/* Sums of the shards' results. */
	double weight, *mean, *variance, trace;
	float *sketch, *gradient;

	double *squares; /* of each class's gradient, as a running mean */
	size_t size; /* of the gradient, and each of these */
	float *whitened, *momentum, *scratch;
};

static struct schedule make_schedule(const struct sgd_settings *settings)
{
	double plenty = fmax((double)settings->examples / FEW_EXAMPLES, 1);
	double growth = fmin(sqrt(sqrt(plenty)), MOST_GROWTH);
	size_t steps = (size_t)(VALIDATION_STEPS * growth);
	uint64_t batch = MAX(settings->examples / steps * LEAST_PASSES,
			     MAX(4 * settings->class_count, LEAST_BATCH));

	return (struct schedule){
		.validation_steps = steps,
		.final_steps = settings->held_out ? steps / 3 : 0,
		.rate = RATE * growth,
		.batch = batch < settings->examples ? MIN(batch, UINT32_MAX) : 0,
	};
}

static int take_moments(void *context, size_t shard, const void *value, struct error *err)
{
	struct coordinator *coordinator = context;
	const struct sgd_moments *moments = value;
	size_t count = coordinator->settings.feature_count;
	const double *values = moments->values;
	double weight = moments->weight, part;
	bool valid = moments->count == 2 * count &&
		(!weight ||
		 (weight >= LEAST_WEIGHT &&
		  weight <= MOST_WEIGHT * (double)coordinator->settings.examples));

	for (size_t i = 0; valid && i < count; i++)
		valid = fabs(values[i]) <= FEATURE_MOST && values[count + i] >= 0 &&
			values[count + i] <= 2.0 * FEATURE_MOST * FEATURE_MOST;
	if (!valid)
		return error_malformed(err, "the features' moments are cut short or absurd");
	coordinator->weight += weight;
	part = weight ? weight / coordinator->weight : 0;
	for (size_t i = 0; i < count; i++) {
		double gap = values[i] - coordinator->mean[i];

		coordinator->mean[i] += part * gap;
		coordinator->variance[i] =
			(1 - part) * (coordinator->variance[i] + part * gap * gap) +
			part * values[count + i];
	}
	return 0;
}

static int take_sketch(void *context, size_t shard, const void *value, struct error *err)
{
	struct coordinator *coordinator = context;
	size_t count = coordinator->whitening.rank * coordinator->settings.feature_count;
	const struct sgd_sketch *sketch = value;
	float *values = malloc(count * sizeof(*values));
	int ret = values ? sketch_unpack(sketch->packed, values, count, err) : error_memory(err);

	if (!ret) {
		cpu_add_scaled(coordinator->sketch, values, (float)sketch->trace, count);
		coordinator->trace += sketch->trace;
	}
	free(values);
	return ret;
}

static int take_gradient(void *context, size_t shard, const void *value, struct error *err)
{
	struct coordinator *coordinator = context;
	const struct packed *gradient = value;

	return compress_add(coordinator->gradient, coordinator->compressor.format, gradient->bytes,
			    err);
}

/* The results are taken in the order of the shards, so that the sums are the same in every run. */
static int exchange(struct coordinator *coordinator, const struct shard_op *op, const void *request,
		    shard_taker *take, struct error *err)
{
	struct sgd_forecast forecast = sgd_predict(&coordinator->settings);
	struct shard_call call = {
		.op = op,
		.request = request,
		.most = MAX(forecast.up, forecast.set_up_up),
		.take = take,
		.context = coordinator,
	};
	int ret = session_call(coordinator->session, &call, err);

	coordinator->packed.size = 0;
	return ret;
}

/* Find the whitening from the features' moments and a few sketches. Then get the first gradient. */
static int set_up(struct coordinator *coordinator, struct error *err)
{
	const struct sgd_settings *settings = &coordinator->settings;
	struct whitening *whitening = &coordinator->whitening;
	struct sgd_set_up request = { 0 };
	int ret = exchange(coordinator, &sgd_open_op, settings, take_moments, err);

	if (ret)
		return ret;
	if (!coordinator->weight)
		return error_set(err, -ENODATA, "no store has any examples");
	request.batch = settings->examples > SKETCH_BATCH ? SKETCH_BATCH : 0;
	request.weight = coordinator->weight;
	ret = whitening_standardise(whitening, coordinator->mean, coordinator->variance,
				    settings->seed, err);
	for (int i = 1; !ret && i <= SKETCHES; i++) {
		coordinator->trace = 0;
		memset(coordinator->sketch, 0,
		       whitening->rank * settings->feature_count * sizeof(float));
		ret = whitening_pack(whitening, &request.whitening, &coordinator->packed, err);
		if (!ret)
			ret = exchange(coordinator, &sgd_sketch_op, &request, take_sketch, err);
		if (!ret)
			ret = whitening_iterate(whitening, coordinator->sketch, coordinator->trace,
						i == SKETCHES, settings->examples, err);
	}
	if (ret)
		return ret;
	request.batch = coordinator->schedule.batch;
	ret = whitening_pack(whitening, &request.whitening, &coordinator->packed, err);
	if (ret)
		return ret;
	return exchange(coordinator, &sgd_begin_op, &request, take_gradient, err);
}

/* Each phase warms up, holds its rate for half its steps, and then slows to a stop. */
static double rate_at(struct schedule schedule, size_t step)
{
	bool first_phase = step < schedule.validation_steps;
	double at = (double)(first_phase ? step : step - schedule.validation_steps);
	double steps = (double)(first_phase ? schedule.validation_steps : schedule.final_steps);

	return schedule.rate / (first_phase ? 1 : 2) *
		fmin(fmin((at + 1) / WARM_UP, 1), 2 - 2 * at / steps);
}

/*
 * There is no search for it. The second term is about the curvature along a faint axis: that much
 * shrinks all directions nearly alike, which calibration undoes, and steadies a head with few
 * examples for each feature.
 */
static double choose_penalty(const struct sgd_settings *settings, const struct whitening *whitening)
{
	double examples = (double)settings->examples;
	double want = fmin(AMPLE * (double)settings->feature_count / examples, 1);

	return PENALTY * whitening->bulk / examples +
		want * whitening->faint / (double)MAX(settings->class_count, 2);
}

/* As on one machine, it is on the weights for raw features, bias aside. */
static int add_penalty(struct coordinator *coordinator, struct error *err)
{
	size_t width = coordinator->settings.feature_count + 1;
	double penalty = choose_penalty(&coordinator->settings, &coordinator->whitening);
	float *pull = coordinator->scratch;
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

static void move(struct coordinator *coordinator, size_t step)
{
	size_t classes = coordinator->settings.class_count;
	size_t width = coordinator->settings.feature_count + 1;
	double fresh = (1 - SQUARES_MEMORY) / (1 - pow(SQUARES_MEMORY, (double)step + 1));
	double common = 0;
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
		double size = sqrt((1 - COMMON_FRACTION) * coordinator->squares[c] +
				   COMMON_FRACTION * common);
		float gain = (float)(-rate_at(coordinator->schedule, step) / size);

		cpu_add_scaled(coordinator->whitened + c * width, gradient, gain, width);
		cpu_add_scaled(coordinator->compressor.pending + c * width, gradient, gain, width);
	}
	memset(coordinator->gradient, 0, coordinator->size * sizeof(float));
}

static int take_steps(struct coordinator *coordinator, struct fitted *fit, struct error *err)
{
	struct schedule schedule = coordinator->schedule;
	struct sgd_step request = { .batch = schedule.batch };

	for (size_t done = 0;;) {
		int ret = add_penalty(coordinator, err);

		if (ret)
			return ret;
		move(coordinator, done++);
		if (done == schedule.validation_steps)
			ret = whitening_weights(&coordinator->whitening, fit->validation,
						coordinator->whitened, err);
		if (ret)
			return ret;
		if (done == schedule.validation_steps + schedule.final_steps)
			return whitening_weights(&coordinator->whitening, fit->weights,
						 coordinator->whitened, err);
		ret = compressor_send(&coordinator->compressor, &coordinator->packed, err);
		if (ret)
			return ret;
		request.is_final = done >= schedule.validation_steps;
		request.move = bytes_slice(&coordinator->packed);
		ret = exchange(coordinator, &sgd_step_op, &request, take_gradient, err);
		if (ret)
			return ret;
	}
}

int sgd_solve(struct fitted *fit, struct training_session *session,
	      const struct sgd_settings *settings, struct error *err)
{
	size_t classes = settings->class_count, count = settings->feature_count;
	size_t size = classes * (count + 1), sketch = whitening_rank(classes, count) * count;
	struct memory_pool memory = { 0 };
	struct coordinator coordinator = {
		.session = session,
		.settings = *settings,
		.schedule = make_schedule(settings),
		.mean = pool_calloc(&memory, count, sizeof(double)),
		.variance = pool_calloc(&memory, count, sizeof(double)),
		.sketch = pool_calloc(&memory, sketch, sizeof(float)),
		.gradient = pool_calloc(&memory, size, sizeof(float)),
		.squares = pool_calloc(&memory, classes, sizeof(double)),
		.size = size,
		.whitened = pool_calloc(&memory, size, sizeof(float)),
		.momentum = pool_calloc(&memory, size, sizeof(float)),
		.scratch = pool_calloc(&memory, size, sizeof(float)),
	};
	int ret = whitening_init(&coordinator.whitening, classes, count, settings->independent,
				 &memory, err);

	compressor_init(&coordinator.compressor, sgd_format(settings), ~settings->seed, &memory);
	if (memory.failed)
		ret = error_memory(err);
	if (!ret)
		ret = set_up(&coordinator, err);
	if (!ret)
		ret = take_steps(&coordinator, fit, err);
	bytes_release(&coordinator.packed);
	pool_release(&memory);
	return ret;
}

struct sgd_forecast sgd_predict(const struct sgd_settings *settings)
{
	struct compress_format format = sgd_format(settings);
	struct message_layout layout = compress_lay_out(format);
	struct schedule schedule = make_schedule(settings);
	size_t count = settings->feature_count, rank = whitening_rank(format.rows, count);
	size_t steps = schedule.validation_steps + schedule.final_steps;
	size_t sketch = sizeof(double) + rank * count * sizeof(uint16_t) + 3;
	size_t whitening = STEP_HEADER + (2 * count + rank) * sizeof(float) + sketch;
	double batch = (double)(schedule.batch ?: settings->examples);
	double held = fmin((double)settings->held_out / fmax((double)settings->examples, 1), 1);
	/* Whitening there and back, and the passes over the weights around it. */
	double work = (double)(format.rows * format.columns) * (8 * (double)rank + 200);
	double sending = layout.encode_work + layout.add_work;

	return (struct sgd_forecast){
		.steps = steps,
		.set_ups = SET_UPS,
		.up = compress_size(format),
		.down = STEP_HEADER + compress_size(format),
		.set_up_up = (1 + 2 * count) * sizeof(double) + SKETCHES * sketch,
		.set_up_down = OPENING_BYTES + SET_UPS * whitening,
		.visits = (uint64_t)(batch *
				     ((double)steps - held * (double)schedule.validation_steps)),
		.store_work = work + sending + layout.add_work,
		.tuner_work = work + sending,
		.receiving_work = layout.add_work,
	};
}
