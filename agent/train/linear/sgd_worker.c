// SPDX-License-Identifier: MIT
#include "train/linear/sgd_worker.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"
#include "train/data/sampler.h"
#include "train/linear/loss.h"

#define PIECE ((size_t)256)
/* Of the weights for raw features. No logit can then overflow. */
#define MOST_LENGTH 1e18f
/* The scaled features' variance is 1 in all, which a shard's sample cannot exceed by so much. */
#define MOST_TRACE 1e6

struct sgd_worker {
	enum {
		OPENED,
		SKETCHED,
		STEPPING,
		STEPPING_ON_ALL
	} phase;
	uint64_t seed;
	double weight; /* of all shards' examples */
	struct sampler sampler;
	struct whitening whitening;
	struct compressor compressor;
	size_t size; /* of each of these three */
	float *whitened; /* the coordinator's weights, as far as it has sent them */
	float *raw, *gradient;
};

static const struct struct_field settings_fields[] = {
	FIELD_COUNT(struct sgd_settings, class_count),
	FIELD_COUNT(struct sgd_settings, feature_count),
	FIELD_BOOL(struct sgd_settings, independent),
	FIELD_INT(struct sgd_settings, compression, 0, COMPRESSION_COUNT - 1),
	FIELD_RAW(struct sgd_settings, seed),
};
static const struct struct_type settings_type = STRUCT_TYPE(struct sgd_settings, settings_fields);

static const struct struct_field moment_fields[] = {
	FIELD_FLOAT(struct sgd_moments, weight, 0, INFINITY),
	FIELD_ARRAY(struct sgd_moments, values, count),
};
static const struct struct_type moments_type = STRUCT_TYPE(struct sgd_moments, moment_fields);

static const struct struct_field set_up_fields[] = {
	FIELD_COUNT(struct sgd_set_up, batch),
	FIELD_FLOAT(struct sgd_set_up, weight, DBL_MIN, INFINITY),
	FIELD_FLOATS(struct sgd_set_up, whitening.values, whitening.count),
	FIELD_BYTES(struct sgd_set_up, whitening.axes),
};
static const struct struct_type set_up_type = STRUCT_TYPE(struct sgd_set_up, set_up_fields);

static const struct struct_field sketch_fields[] = {
	FIELD_FLOAT(struct sgd_sketch, trace, 0, MOST_TRACE),
	FIELD_BYTES(struct sgd_sketch, packed),
};
static const struct struct_type sketch_type = STRUCT_TYPE(struct sgd_sketch, sketch_fields);

static const struct struct_field step_fields[] = {
	FIELD_COUNT(struct sgd_step, batch),
	FIELD_BOOL(struct sgd_step, is_final),
	FIELD_BYTES(struct sgd_step, move),
};
static const struct struct_type step_type = STRUCT_TYPE(struct sgd_step, step_fields);

/* One pass over some examples, for their moments or for a sketch. */
struct pass {
	const struct examples *examples;
	const struct whitening *whitening;
	struct span span;
	float *rows; /* the span's, and room after them for [PIECE][AXIS_LIMIT] */
	double weight, *moments, trace;
	float *sketch;
};

/* The pieces go in order, so that the sums repeat. The thread pool only slows or stops them. */
static int pass_run(struct pass *pass, thread_pool_piece *piece, const struct thread_pool *pool,
		    struct error *err)
{
	const struct examples *examples = pass->examples;
	float *rows = malloc(PIECE * (examples_width(examples) + AXIS_LIMIT) * sizeof(float));
	int ret = rows ? 0 : error_memory(err);

	pass->rows = rows;
	for (size_t first = 0; !ret && first < examples->count; first += PIECE) {
		pass->span =
			(struct span){ .first = first, .end = MIN(first + PIECE, examples->count) };
		ret = examples_read(examples, rows, pass->span, err);
		if (!ret)
			ret = thread_pool_run(pool, 1, piece, pass, err);
	}
	free(rows);
	return ret;
}

static int add_moments(void *context, size_t index, int thread, struct error *err)
{
	struct pass *pass = context;
	size_t count = pass->examples->feature_count;
	double *sums = pass->moments, *squares = sums + count;
	const float *row = pass->rows;

	for (size_t k = pass->span.first; k < pass->span.end; k++, row += count + 1) {
		double weight = pass->examples->items[k].weight;

		pass->weight += weight;
#pragma omp simd
		for (size_t i = 0; i < count; i++) {
			sums[i] += weight * row[i];
			squares[i] += weight * row[i] * row[i];
		}
	}
	return 0;
}

static int create_worker(struct shard *shard, const struct sgd_settings *settings,
			 struct error *err)
{
	struct memory_pool *memory = &shard->own_memory;
	struct sgd_worker *worker = pool_calloc(memory, 1, sizeof(*worker));
	int ret;

	if (!worker)
		return error_memory(err);
	shard->sgd_worker = worker;
	worker->seed = settings->seed;
	worker->size = settings->class_count * (settings->feature_count + 1);
	worker->whitened = pool_calloc(memory, worker->size, sizeof(float));
	worker->raw = pool_calloc(memory, worker->size, sizeof(float));
	worker->gradient = pool_calloc(memory, worker->size, sizeof(float));
	compressor_init(&worker->compressor, sgd_format(settings), settings->seed, memory);
	if (memory->failed)
		return error_memory(err);
	ret = sampler_init(&worker->sampler, &shard->examples, memory, err);
	if (ret)
		return ret;
	return whitening_init(&worker->whitening, settings->class_count, settings->feature_count,
			      settings->independent, memory, err);
}

static int open_worker(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct examples *examples = &shard->examples;
	const struct sgd_settings *given = request;
	struct pass pass = { .examples = examples };
	size_t count = examples->feature_count;
	int ret;

	if (shard->sgd_worker)
		return error_malformed(err, "a step of training is out of turn");
	if (!count || !given->class_count || given->class_count != examples->head.class_count ||
	    given->feature_count != count || given->independent != examples->head.independent)
		return error_malformed(err, "the settings for training are for another head");
	ret = create_worker(shard, given, err);
	if (ret)
		return ret;
	pass.moments = pool_calloc(&shard->result_memory, 2 * count, sizeof(double));
	if (!pass.moments)
		return error_memory(err);
	ret = pass_run(&pass, add_moments, shard->pool, err);
	for (double *mean = pass.moments; pass.weight && mean < pass.moments + count; mean++) {
		*mean = fmin(fmax(*mean / pass.weight, -FEATURE_MOST), FEATURE_MOST);
		mean[count] = fmax(mean[count] / pass.weight - *mean * *mean, 0);
	}
	*(struct sgd_moments *)result = (struct sgd_moments){ .weight = pass.weight,
							      .values = pass.moments,
							      .count = 2 * count };
	return ret;
}

const struct shard_op sgd_open_op = {
	.name = "sgd_open",
	.request = &settings_type,
	.result = &moments_type,
	.run = open_worker,
	.state = SHARD_HELD_OUT,
};

static int take_set_up(struct shard *shard, const struct sgd_set_up *set_up, struct error *err)
{
	struct sgd_worker *worker = shard->sgd_worker;

	if (!worker || worker->phase >= STEPPING)
		return error_malformed(err, "a step of training is out of turn");
	if (set_up->weight < worker->sampler.before[shard->examples.count] / 2)
		return error_malformed(err, "the examples' total weight is absurd");
	worker->weight = set_up->weight;
	return whitening_unpack(&worker->whitening, &set_up->whitening, err);
}

/* Choose the examples of the next pass. */
static void draw(struct shard *shard, uint32_t batch, bool with_held_out)
{
	struct sgd_worker *worker = shard->sgd_worker;

	sampler_draw(&worker->sampler, with_held_out ? 0 : examples_held_out(&shard->examples),
		     batch ? batch / worker->weight : INFINITY, worker->seed);
}

static int add_sketch(void *context, size_t index, int thread, struct error *err)
{
	struct pass *pass = context;
	const struct whitening *whitening = pass->whitening;
	int count = (int)whitening->feature_count, rank = (int)whitening->rank, ret;
	int length = (int)(pass->span.end - pass->span.first);
	struct matrix rows = {
		.values = pass->rows, .rows = length, .columns = count, .stride = count + 1
	};
	float *row = pass->rows, *along = row + PIECE * rows.stride;

	for (size_t k = pass->span.first; k < pass->span.end; k++, row += rows.stride) {
		float gain = sqrtf(pass->examples->items[k].weight);

#pragma omp simd
		for (int i = 0; i < count; i++)
			row[i] = (row[i] - whitening->mean[i]) * whitening->scale[i] * gain;
		pass->trace += cpu_dot(row, row, count);
	}
	ret = matrix_multiply(along, rank, false, 1, rows,
			      matrix_transposed(whitening->axes, count, rank), err);
	if (ret)
		return ret;
	return matrix_multiply(pass->sketch, count, true, 1, matrix_transposed(along, rank, length),
			       rows, err);
}

static int make_sketch(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct sgd_set_up *set_up = request;
	struct sgd_worker *worker = shard->sgd_worker;
	struct sgd_sketch *sketch = result;
	struct pass pass;
	size_t count;
	int ret = take_set_up(shard, set_up, err);

	if (ret)
		return ret;
	worker->phase = SKETCHED;
	draw(shard, set_up->batch, true);
	count = worker->whitening.rank * worker->whitening.feature_count;
	pass = (struct pass){ .examples = &worker->sampler.drawn, .whitening = &worker->whitening };
	pass.sketch = pool_calloc(&shard->result_memory, count, sizeof(float));
	if (!pass.sketch)
		return error_memory(err);
	ret = pass_run(&pass, add_sketch, shard->pool, err);
	if (ret)
		return ret;
	sketch->trace = pass.trace / worker->weight;
	if (!(sketch->trace <= MOST_TRACE))
		return error_malformed(err, "the features' scales do not fit the features");
	for (size_t i = 0; sketch->trace && i < count; i++)
		pass.sketch[i] = (float)(pass.sketch[i] / pass.trace);
	ret = sketch_pack(&shard->packed, pass.sketch, count, err);
	sketch->packed = bytes_slice(&shard->packed);
	return ret;
}

const struct shard_op sgd_sketch_op = {
	.name = "sgd_sketch",
	.request = &set_up_type,
	.result = &sketch_type,
	.run = make_sketch,
	.state = SHARD_HELD_OUT,
};

static int compute_gradient(struct shard *shard, uint32_t batch, struct packed *result,
			    struct error *err)
{
	struct sgd_worker *worker = shard->sgd_worker;
	double loss;
	int ret = whitening_weights(&worker->whitening, worker->raw, worker->whitened, err);

	if (ret)
		return ret;
	if (!(cpu_length(worker->raw, worker->size) < MOST_LENGTH))
		return error_malformed(err, "the weights are absurdly large");
	draw(shard, batch, worker->phase == STEPPING_ON_ALL);
	if (worker->sampler.drawn.count) {
		ret = loss_gradient(&loss, worker->gradient, &worker->sampler.drawn,
				    (struct span){ 0 }, worker->raw, shard->pool, err);
		if (!ret)
			ret = whitening_gradient(&worker->whitening, worker->gradient, err);
		if (ret)
			return ret;
		cpu_add_scaled(worker->compressor.pending, worker->gradient,
			       (float)(worker->sampler.weight / worker->weight), worker->size);
	}
	ret = compressor_send(&worker->compressor, &shard->packed, err);
	result->bytes = bytes_slice(&shard->packed);
	return ret == -ERANGE ? error_malformed(err, "the weights are absurdly large") : ret;
}

static int begin(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct sgd_set_up *set_up = request;
	int ret = take_set_up(shard, set_up, err);

	if (ret)
		return ret;
	if (shard->sgd_worker->phase != SKETCHED)
		return error_malformed(err, "a step of training is out of turn");
	shard->sgd_worker->phase = STEPPING;
	return compute_gradient(shard, set_up->batch, result, err);
}

const struct shard_op sgd_begin_op = {
	.name = "sgd_begin",
	.request = &set_up_type,
	.result = &packed_type,
	.run = begin,
	.state = SHARD_HELD_OUT,
};

static int take_step(struct shard *shard, const void *request, void *result, struct error *err)
{
	struct sgd_worker *worker = shard->sgd_worker;
	const struct sgd_step *step = request;
	int ret;

	if (!worker || worker->phase < STEPPING ||
	    (worker->phase == STEPPING_ON_ALL && !step->is_final))
		return error_malformed(err, "a step of training is out of turn");
	worker->phase = step->is_final ? STEPPING_ON_ALL : STEPPING;
	ret = compress_add(worker->whitened, worker->compressor.format, step->move, err);
	if (ret)
		return ret;
	return compute_gradient(shard, step->batch, result, err);
}

const struct shard_op sgd_step_op = {
	.name = "sgd_step",
	.request = &step_type,
	.result = &packed_type,
	.run = take_step,
	.state = SHARD_HELD_OUT,
};
