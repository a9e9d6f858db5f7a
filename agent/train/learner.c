// SPDX-License-Identifier: MIT
#include "train/learner.h"

#include <math.h>
#include <stdlib.h>

#include "engine/matrix.h"
#include "kernels/cpu/vector.h"
#include "train/compress.h"
#include "train/loss.h"
#include "train/sample.h"
#include "train/steps.h"
#include "train/whitening.h"

#define PIECE ((size_t)256)
/* Of the weights for raw features. No logit can then overflow. */
#define MOST_LENGTH 1e18f

struct learner {
	const struct examples *examples;
	const struct crew *crew;
	unsigned expected; /* a bit for each kind of order that may come next */
	uint64_t seed;
	double weight; /* of all stores' examples */
	struct sample sample;
	struct whitening whitening;
	struct compressor compressor;
	size_t size; /* of each of these three */
	float *shadow; /* the stepper's weights, as far as it has sent them */
	float *raw, *gradient;
};

int learner_create(struct learner **created, const struct examples *examples,
		   const struct crew *crew, struct error *err)
{
	const struct stored_head *head = &examples->head;
	size_t size = head->class_count * examples_width(examples);
	struct learner *learner;
	int ret;

	*created = NULL;
	if (!head->class_count || !examples->feature_count)
		return error_set(err, -EINVAL, "a head needs classes and features");
	learner = malloc(sizeof(*learner));
	if (!learner)
		return error_memory(err);
	*learner = (struct learner){ examples, crew, 1 << ORDER_OPEN, .size = size };
	learner->shadow = calloc(3 * size, sizeof(float));
	ret = learner->shadow ? sample_init(&learner->sample, examples, err) : error_memory(err);
	if (!ret)
		ret = whitening_init(&learner->whitening, head->class_count,
				     examples->feature_count, head->independent, err);
	if (ret) {
		learner_destroy(learner);
		return ret;
	}
	learner->raw = learner->shadow + size;
	learner->gradient = learner->raw + size;
	*created = learner;
	return 0;
}

void learner_destroy(struct learner *learner)
{
	if (!learner)
		return;
	sample_release(&learner->sample);
	whitening_release(&learner->whitening);
	compressor_release(&learner->compressor);
	free(learner->shadow);
	free(learner);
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

/* The pieces go in order, for sums that repeat; the crew only paces them. */
static int survey_run(struct survey *survey, crew_piece *piece, const struct crew *crew,
		      struct error *err)
{
	const struct examples *examples = survey->examples;
	float *rows = malloc(PIECE * (examples_width(examples) + AXIS_LIMIT) * sizeof(float));
	int ret = rows ? 0 : error_memory(err);

	survey->rows = rows;
	for (size_t first = 0; !ret && first < examples->count; first += PIECE) {
		survey->span = (struct span){ first, MIN(first + PIECE, examples->count) };
		ret = examples_read(examples, rows, survey->span, err);
		ret = ret ?: crew_run(crew, 1, piece, survey, err);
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

static int send_moments(struct learner *learner, struct bytes *out, struct error *err)
{
	size_t count = learner->examples->feature_count;
	double *moments = calloc(1 + 2 * count, sizeof(double));
	int ret;

	if (!moments)
		return error_memory(err);
	ret = survey_run(&(struct survey){ learner->examples, .moments = moments }, add_moments,
			 learner->crew, err);
	for (double *mean = moments + 1; moments[0] && mean <= moments + count; mean++) {
		*mean = fmin(fmax(*mean / moments[0], -FEATURE_MOST), FEATURE_MOST);
		mean[count] = fmax(mean[count] / moments[0] - *mean * *mean, 0);
	}
	bytes_add(out, moments, (1 + 2 * count) * sizeof(double));
	free(moments);
	return ret;
}

static int open_round(struct learner *learner, struct slice in, struct bytes *out,
		      struct error *err)
{
	const struct examples *examples = learner->examples;
	struct compress_format format = { .rows = examples->head.class_count,
					  .columns = examples_width(examples) };
	struct opening opening;

	if (!slice_take(&in, &opening, sizeof(opening)) || in.size ||
	    opening.compression >= COMPRESSION_COUNT)
		return error_malformed(err, "the settings for training are damaged");
	if (opening.class_count != format.rows ||
	    opening.feature_count != examples->feature_count ||
	    opening.independent != examples->head.independent)
		return error_malformed(err, "the settings for training are for another head");
	format.compression = opening.compression;
	learner->seed = opening.seed;
	return compressor_init(&learner->compressor, format, opening.seed, err) ?:
		send_moments(learner, out, err);
}

static int take_whitening(struct learner *learner, struct slice in, struct error *err)
{
	double own = learner->sample.before[learner->examples->count];

	if (!slice_take(&in, &learner->weight, sizeof(double)) || !isnormal(learner->weight) ||
	    learner->weight < own / 2)
		return error_malformed(err, "the examples' total weight is absurd");
	return whitening_unpack(&learner->whitening, in, err);
}

static void draw(struct learner *learner, struct order order)
{
	const struct examples *examples = learner->examples;
	bool trial = order.kind == ORDER_BEGIN || order.kind == ORDER_TRIAL;

	sample_draw(&learner->sample, trial && examples->fold_count ? examples->folds[0].end : 0,
		    order.batch ? order.batch / learner->weight : INFINITY, learner->seed);
}

static int add_sketch(void *context, size_t index, int thread, struct error *err)
{
	struct survey *survey = context;
	const struct whitening *whitening = survey->whitening;
	int count = (int)whitening->feature_count, rank = (int)whitening->rank, ret;
	struct matrix rows = { survey->rows, (int)(survey->span.end - survey->span.first), count,
			       count + 1 };
	float *row = survey->rows, *along = row + PIECE * rows.stride;

	for (size_t k = survey->span.first; k < survey->span.end; k++, row += rows.stride) {
		float gain = sqrtf(survey->examples->items[k].weight);

#pragma omp simd
		for (int i = 0; i < count; i++)
			row[i] = (row[i] - whitening->mean[i]) * whitening->scale[i] * gain;
		survey->trace += cpu_dot(row, row, count);
	}
	ret = matrix_multiply(along, rank, false, 1, rows,
			      (struct matrix){ whitening->axes, count, rank, count, true }, err);
	if (ret)
		return ret;
	return matrix_multiply(survey->sketch, count, true, 1,
			       (struct matrix){ along, rank, rows.rows, rank, true }, rows, err);
}

static int send_sketch(struct learner *learner, struct bytes *out, struct error *err)
{
	size_t count = learner->whitening.rank * learner->whitening.feature_count;
	float *sketch = calloc(count, sizeof(float));
	struct survey survey = { &learner->sample.drawn, &learner->whitening, .sketch = sketch };
	int ret = sketch ? survey_run(&survey, add_sketch, learner->crew, err) : error_memory(err);
	double trace = survey.trace / learner->weight;

	if (!ret && !(trace <= MOST_TRACE))
		ret = error_malformed(err, "the features' scales do not fit the features");
	for (size_t i = 0; !ret && trace && i < count; i++)
		sketch[i] = (float)(sketch[i] / survey.trace);
	bytes_add(out, &trace, sizeof(trace));
	ret = ret ?: sketch_pack(out, sketch, count, err);
	free(sketch);
	return ret;
}

static int send_gradient(struct learner *learner, struct bytes *out, struct error *err)
{
	double loss;
	int ret;

	ret = whitening_weights(&learner->whitening, learner->raw, learner->shadow, err);
	if (!ret && !(cpu_length(learner->raw, learner->size) < MOST_LENGTH))
		ret = -ERANGE;
	if (!ret && learner->sample.drawn.count) {
		ret = loss_gradient(&loss, learner->gradient, &learner->sample.drawn,
				    (struct span){ 0 }, learner->raw, learner->crew, err);
		ret = ret ?: whitening_gradient(&learner->whitening, learner->gradient, err);
		cpu_add_scaled(learner->compressor.owed, learner->gradient,
			       (float)(learner->sample.weight / learner->weight), learner->size);
	}
	ret = ret ?: compressor_send(&learner->compressor, out, err);
	return ret == -ERANGE ? error_malformed(err, "the weights are absurdly large") : ret;
}

static int obey(struct learner *learner, struct order order, struct slice in, struct bytes *out,
		struct error *err)
{
	int ret;

	if (order.kind == ORDER_OPEN)
		return open_round(learner, in, out, err);
	if (order.kind <= ORDER_BEGIN)
		ret = take_whitening(learner, in, err);
	else
		ret = compress_add(learner->shadow, learner->compressor.format, in, err);
	if (ret)
		return ret;
	draw(learner, order);
	return (order.kind == ORDER_SKETCH ? send_sketch : send_gradient)(learner, out, err);
}

int learner_answer(struct learner *learner, struct slice in, struct bytes *out, struct error *err)
{
	static const unsigned after[] = {
		[ORDER_OPEN] = 1 << ORDER_SKETCH,
		[ORDER_SKETCH] = 1 << ORDER_SKETCH | 1 << ORDER_BEGIN,
		[ORDER_BEGIN] = 1 << ORDER_TRIAL,
		[ORDER_TRIAL] = 1 << ORDER_TRIAL | 1 << ORDER_FINAL,
		[ORDER_FINAL] = 1 << ORDER_FINAL,
	};
	struct order order;
	int ret;

	if (!slice_take(&in, &order, sizeof(order)) || order.kind >= ARRAY_SIZE(after) ||
	    !(learner->expected & 1 << order.kind))
		ret = error_malformed(err, "a step of training is unknown or out of turn");
	else
		ret = obey(learner, order, in, out, err);
	if (!ret && out->failed)
		ret = error_memory(err);
	learner->expected = ret ? 0 : after[order.kind];
	return ret;
}
