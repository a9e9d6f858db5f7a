// SPDX-License-Identifier: MIT
#include "train/linear/sgd_worker.h"

#include <math.h>
#include <stdlib.h>

#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"
#include "train/compression/compress.h"
#include "train/linear/loss.h"
#include "train/data/sampler.h"
#include "train/linear/sgd_protocol.h"
#include "train/linear/whitening.h"

#define PIECE ((size_t)256)
/* Of the weights for raw features. No logit can then overflow. */
#define MOST_LENGTH 1e18f

struct sgd_worker {
	const struct examples *examples;
	const struct thread_pool *pool;
	unsigned expected; /* a bit for each kind of order that may come next */
	uint64_t seed;
	double weight; /* of all stores' examples */
	struct sampler sampler;
	struct whitening whitening;
	struct compressor compressor;
	size_t size; /* of each of these three */
	float *shadow; /* the SGD coordinator's weights, as far as it has sent them */
	float *raw, *gradient;
};

int sgd_worker_create(struct sgd_worker **created, const struct examples *examples,
		      const struct thread_pool *pool, struct error *err)
{
	const struct stored_head *head = &examples->head;
	size_t size = head->class_count * examples_width(examples);
	struct sgd_worker *sgd_worker;
	int ret;

	*created = NULL;
	if (!head->class_count || !examples->feature_count)
		return error_set(err, -EINVAL, "a head needs classes and features");
	sgd_worker = malloc(sizeof(*sgd_worker));
	if (!sgd_worker)
		return error_memory(err);
	*sgd_worker = (struct sgd_worker){
		.examples = examples, .pool = pool, .expected = 1 << SGD_OPEN, .size = size
	};
	sgd_worker->shadow = calloc(3 * size, sizeof(float));
	ret = sgd_worker->shadow ? sampler_init(&sgd_worker->sampler, examples, err) :
				   error_memory(err);
	if (!ret)
		ret = whitening_init(&sgd_worker->whitening, head->class_count,
				     examples->feature_count, head->independent, err);
	if (ret) {
		sgd_worker_destroy(sgd_worker);
		return ret;
	}
	sgd_worker->raw = sgd_worker->shadow + size;
	sgd_worker->gradient = sgd_worker->raw + size;
	*created = sgd_worker;
	return 0;
}

void sgd_worker_destroy(struct sgd_worker *sgd_worker)
{
	if (!sgd_worker)
		return;
	sampler_release(&sgd_worker->sampler);
	whitening_release(&sgd_worker->whitening);
	compressor_release(&sgd_worker->compressor);
	free(sgd_worker->shadow);
	free(sgd_worker);
}

/* One pass over some examples, for their moments or for a sketch. */
struct survey {
	const struct examples *examples;
	const struct whitening *whitening;
	struct span span;
	float *rows; /* the span's, and room after them for [PIECE][AXIS_LIMIT] */
	double *moments, trace;
	float *sketch;
};

/* The pieces go in order, for sums that repeat; the thread pool only paces them. */
static int survey_run(struct survey *survey, thread_pool_piece *piece,
		      const struct thread_pool *pool, struct error *err)
{
	const struct examples *examples = survey->examples;
	float *rows = malloc(PIECE * (examples_width(examples) + AXIS_LIMIT) * sizeof(float));
	int ret = rows ? 0 : error_memory(err);

	survey->rows = rows;
	for (size_t first = 0; !ret && first < examples->count; first += PIECE) {
		survey->span =
			(struct span){ .first = first, .end = MIN(first + PIECE, examples->count) };
		ret = examples_read(examples, rows, survey->span, err);
		if (!ret)
			ret = thread_pool_run(pool, 1, piece, survey, err);
	}
	free(rows);
	return ret;
}

static int add_moments(void *context, size_t index, int thread, struct error *err)
{
	struct survey *survey = context;
	size_t count = survey->examples->feature_count;
	double *sums = survey->moments + 1, *squares = sums + count;
	const float *row = survey->rows;

	for (size_t k = survey->span.first; k < survey->span.end; k++, row += count + 1) {
		double weight = survey->examples->items[k].weight;

		survey->moments[0] += weight;
#pragma omp simd
		for (size_t i = 0; i < count; i++) {
			sums[i] += weight * row[i];
			squares[i] += weight * row[i] * row[i];
		}
	}
	return 0;
}

static int send_moments(struct sgd_worker *sgd_worker, struct bytes *out, struct error *err)
{
	size_t count = sgd_worker->examples->feature_count;
	double *moments = calloc(1 + 2 * count, sizeof(double));
	int ret;

	if (!moments)
		return error_memory(err);
	ret = survey_run(&(struct survey){ .examples = sgd_worker->examples, .moments = moments },
			 add_moments, sgd_worker->pool, err);
	for (double *mean = moments + 1; moments[0] && mean <= moments + count; mean++) {
		*mean = fmin(fmax(*mean / moments[0], -FEATURE_MOST), FEATURE_MOST);
		mean[count] = fmax(mean[count] / moments[0] - *mean * *mean, 0);
	}
	bytes_add(out, moments, (1 + 2 * count) * sizeof(double));
	free(moments);
	return ret;
}

static int open_round(struct sgd_worker *sgd_worker, struct slice in, struct bytes *out,
		      struct error *err)
{
	const struct examples *examples = sgd_worker->examples;
	struct compress_format format = { .rows = examples->head.class_count,
					  .columns = examples_width(examples) };
	struct opening opening;
	int ret;

	if (!slice_take(&in, &opening, sizeof(opening)) || in.size ||
	    opening.compression >= COMPRESSION_COUNT)
		return error_malformed(err, "the settings for training are damaged");
	if (opening.class_count != format.rows ||
	    opening.feature_count != examples->feature_count ||
	    opening.independent != examples->head.independent)
		return error_malformed(err, "the settings for training are for another head");
	format.compression = opening.compression;
	sgd_worker->seed = opening.seed;
	ret = compressor_init(&sgd_worker->compressor, format, opening.seed, err);
	if (ret)
		return ret;
	return send_moments(sgd_worker, out, err);
}

static int take_whitening(struct sgd_worker *sgd_worker, struct slice in, struct error *err)
{
	double own = sgd_worker->sampler.before[sgd_worker->examples->count];

	if (!slice_take(&in, &sgd_worker->weight, sizeof(double)) ||
	    !isnormal(sgd_worker->weight) || sgd_worker->weight < own / 2)
		return error_malformed(err, "the examples' total weight is absurd");
	return whitening_unpack(&sgd_worker->whitening, in, err);
}

static void draw(struct sgd_worker *sgd_worker, struct sgd_command order)
{
	const struct examples *examples = sgd_worker->examples;
	bool trial = order.kind == SGD_BEGIN || order.kind == SGD_TRIAL;

	sampler_draw(&sgd_worker->sampler,
		     trial && examples->fold_count ? examples->folds[0].end : 0,
		     order.batch ? order.batch / sgd_worker->weight : INFINITY, sgd_worker->seed);
}

static int add_sketch(void *context, size_t index, int thread, struct error *err)
{
	struct survey *survey = context;
	const struct whitening *whitening = survey->whitening;
	int count = (int)whitening->feature_count, rank = (int)whitening->rank, ret;
	struct matrix rows = { .values = survey->rows,
			       .rows = (int)(survey->span.end - survey->span.first),
			       .columns = count,
			       .stride = count + 1 };
	float *row = survey->rows, *along = row + PIECE * rows.stride;

	for (size_t k = survey->span.first; k < survey->span.end; k++, row += rows.stride) {
		float gain = sqrtf(survey->examples->items[k].weight);

#pragma omp simd
		for (int i = 0; i < count; i++)
			row[i] = (row[i] - whitening->mean[i]) * whitening->scale[i] * gain;
		survey->trace += cpu_dot(row, row, count);
	}
	ret = matrix_multiply(along, rank, false, 1, rows,
			      (struct matrix){ .values = whitening->axes,
					       .rows = count,
					       .columns = rank,
					       .stride = count,
					       .transposed = true },
			      err);
	if (ret)
		return ret;
	return matrix_multiply(survey->sketch, count, true, 1,
			       (struct matrix){ .values = along,
						.rows = rank,
						.columns = rows.rows,
						.stride = rank,
						.transposed = true },
			       rows, err);
}

static int send_sketch(struct sgd_worker *sgd_worker, struct bytes *out, struct error *err)
{
	size_t count = sgd_worker->whitening.rank * sgd_worker->whitening.feature_count;
	float *sketch = calloc(count, sizeof(float));
	struct survey survey = { .examples = &sgd_worker->sampler.drawn,
				 .whitening = &sgd_worker->whitening,
				 .sketch = sketch };
	int ret =
		sketch ? survey_run(&survey, add_sketch, sgd_worker->pool, err) : error_memory(err);
	double trace = survey.trace / sgd_worker->weight;

	if (!ret && !(trace <= MOST_TRACE))
		ret = error_malformed(err, "the features' scales do not fit the features");
	for (size_t i = 0; !ret && trace && i < count; i++)
		sketch[i] = (float)(sketch[i] / survey.trace);
	bytes_add(out, &trace, sizeof(trace));
	if (!ret)
		ret = sketch_pack(out, sketch, count, err);
	free(sketch);
	return ret;
}

static int send_gradient(struct sgd_worker *sgd_worker, struct bytes *out, struct error *err)
{
	double loss;
	int ret;

	ret = whitening_weights(&sgd_worker->whitening, sgd_worker->raw, sgd_worker->shadow, err);
	if (!ret && !(cpu_length(sgd_worker->raw, sgd_worker->size) < MOST_LENGTH))
		ret = -ERANGE;
	if (!ret && sgd_worker->sampler.drawn.count) {
		ret = loss_gradient(&loss, sgd_worker->gradient, &sgd_worker->sampler.drawn,
				    (struct span){ 0 }, sgd_worker->raw, sgd_worker->pool, err);
		if (!ret)
			ret = whitening_gradient(&sgd_worker->whitening, sgd_worker->gradient, err);
		cpu_add_scaled(sgd_worker->compressor.pending, sgd_worker->gradient,
			       (float)(sgd_worker->sampler.weight / sgd_worker->weight),
			       sgd_worker->size);
	}
	if (!ret)
		ret = compressor_send(&sgd_worker->compressor, out, err);
	return ret == -ERANGE ? error_malformed(err, "the weights are absurdly large") : ret;
}

static int obey(struct sgd_worker *sgd_worker, struct sgd_command order, struct slice in,
		struct bytes *out, struct error *err)
{
	int ret;

	if (order.kind == SGD_OPEN)
		return open_round(sgd_worker, in, out, err);
	if (order.kind <= SGD_BEGIN)
		ret = take_whitening(sgd_worker, in, err);
	else
		ret = compress_add(sgd_worker->shadow, sgd_worker->compressor.format, in, err);
	if (ret)
		return ret;
	draw(sgd_worker, order);
	return (order.kind == SGD_SKETCH ? send_sketch : send_gradient)(sgd_worker, out, err);
}

int sgd_worker_answer(struct sgd_worker *sgd_worker, struct slice in, struct bytes *out,
		      struct error *err)
{
	static const unsigned after[] = {
		[SGD_OPEN] = 1 << SGD_SKETCH, [SGD_SKETCH] = 1 << SGD_SKETCH | 1 << SGD_BEGIN,
		[SGD_BEGIN] = 1 << SGD_TRIAL, [SGD_TRIAL] = 1 << SGD_TRIAL | 1 << SGD_FINAL,
		[SGD_FINAL] = 1 << SGD_FINAL,
	};
	struct sgd_command order;
	int ret;

	if (!slice_take(&in, &order, sizeof(order)) || order.kind >= ARRAY_SIZE(after) ||
	    !(sgd_worker->expected & 1 << order.kind))
		ret = error_malformed(err, "a step of training is unknown or out of turn");
	else
		ret = obey(sgd_worker, order, in, out, err);
	if (!ret && out->failed)
		ret = error_memory(err);
	sgd_worker->expected = ret ? 0 : after[order.kind];
	return ret;
}
