// SPDX-License-Identifier: MIT
#include "train/linear/loss.h"

#include <math.h>
#include <stdlib.h>

#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"

#define PIECE ((size_t)256)
/* Each shard has a gradient of its own, and they are added up in order. */
#define SHARDS ((size_t)16)
#define SHARDS_BYTES (256 * MIB)
#define TINY 1e-30f

/*
 * These two turn an example's logits into their gradient, and return its loss. A share @doubt of
 * each target is spread over the other outcomes.
 */
static double softmax_loss(const struct examples *examples, const struct example *example,
			   float *values, float doubt)
{
	const struct target *targets = example_targets(examples, example);
	size_t classes = examples->head.class_count;
	float mean = 0, first = values[targets->class], ruled_out = 0, rest;
	double loss = 0;

#pragma omp simd reduction(+ : mean)
	for (size_t c = 0; c < classes; c++)
		mean += values[c] / (float)classes;
	cpu_softmax(values, classes);
	if (example->positives) {
		float share = 1 / (float)example->positives;

		loss = doubt * (first - mean - logf(values[targets->class] + TINY));
		for (const struct target *target = targets;
		     target < targets + example->target_count; target++) {
			if (target->negative)
				continue;
			loss -= (1 - doubt) * share * logf(values[target->class] + TINY);
			values[target->class] -= share;
		}
		return loss;
	}

	/* All that is known is that it is one of the other classes. */
	for (uint32_t i = 0; i < example->target_count; i++)
		ruled_out += values[targets[i].class];
	rest = fmaxf(1 - ruled_out, 1e-4f);
	if (example->target_count == classes || ruled_out < 1e-6f) {
		memset(values, 0, classes * sizeof(*values));
		return 0;
	}
	for (size_t c = 0; c < classes; c++)
		values[c] *= -ruled_out / rest;
	for (uint32_t i = 0; i < example->target_count; i++)
		values[targets[i].class] *= -rest / ruled_out;
	return -logf(rest);
}

/*
 * A photo with a label lacks those that it was not given. Of one with none, only that much is
 * known.
 */
static double sigmoid_loss(const struct examples *examples, const struct example *example,
			   float *values, float doubt)
{
	const struct target *target = example_targets(examples, example),
			    *end = target + example->target_count;
	double loss = 0;

	for (uint32_t c = 0; c < examples->head.class_count; c++) {
		bool named = target < end && target->class == c;
		float logit = values[c], wanted = named && !target->negative ? 1 - doubt : doubt;

		target += named;
		values[c] = 0;
		if (!named && !example->positives)
			continue;
		loss += fmaxf(logit, 0) + log1pf(expf(-fabsf(logit))) - wanted * logit;
		values[c] = 1 / (1 + expf(-logit)) - wanted;
	}
	return loss;
}

double loss_of_example(const struct examples *examples, const struct example *example,
		       float *values, float doubt)
{
	return example->weight *
		(examples->head.independent ? sigmoid_loss : softmax_loss)(examples, example,
									   values, doubt);
}

struct sweep {
	const struct examples *examples;
	const float *weights;
	struct span span; /* to score, or to skip */
	float *out;
	size_t shard_count;
	double losses[SHARDS], totals[SHARDS];
};

static int score(const struct sweep *sweep, float *logits, float *rows, struct span span,
		 struct error *err)
{
	int width = (int)examples_width(sweep->examples),
	    classes = (int)sweep->examples->head.class_count;
	int ret;

	ret = examples_read(sweep->examples, rows, span, err);
	if (ret)
		return ret;
	return matrix_multiply(logits, classes, false, 1,
			       (struct matrix){ .values = rows,
						.rows = (int)(span.end - span.first),
						.columns = width,
						.stride = width },
			       (struct matrix){ .values = sweep->weights,
						.rows = width,
						.columns = classes,
						.stride = width,
						.transposed = true },
			       err);
}

static int score_piece(void *context, size_t index, int thread, struct error *err)
{
	struct sweep *sweep = context;
	size_t first = sweep->span.first + index * PIECE;
	float *rows = malloc(PIECE * examples_width(sweep->examples) * sizeof(*rows));
	int ret = rows ?
		score(sweep, sweep->out + index * PIECE * sweep->examples->head.class_count, rows,
		      (struct span){ .first = first, .end = MIN(first + PIECE, sweep->span.end) },
		      err) :
		error_memory(err);

	free(rows);
	return ret;
}

int loss_logits(float *logits, const struct examples *examples, struct span span,
		const float *weights, const struct thread_pool *pool, struct error *err)
{
	return thread_pool_run(
		pool, DIV_ROUND_UP(span.end - span.first, PIECE), score_piece,
		&(struct sweep){
			.examples = examples, .weights = weights, .span = span, .out = logits },
		err);
}

static int add_span(struct sweep *sweep, size_t shard, float *rows, struct span span,
		    struct error *err)
{
	const struct examples *examples = sweep->examples;
	size_t width = examples_width(examples), classes = examples->head.class_count;
	float *errors = rows + PIECE * width, *values = errors;
	int count = (int)(span.end - span.first), ret = score(sweep, errors, rows, span, err);

	for (size_t i = span.first; !ret && i < span.end; i++, values += classes) {
		const struct example *example = &examples->items[i];

		sweep->losses[shard] += loss_of_example(examples, example, values, 0);
		sweep->totals[shard] += example->weight;
		/* Products with denormal numbers are very slow. */
		for (size_t c = 0; c < classes; c++)
			values[c] = fabsf(values[c]) < 1e-12f ? 0 : values[c] * example->weight;
	}
	if (ret)
		return ret;
	return matrix_multiply(sweep->out + shard * classes * width, (int)width, true, 1,
			       (struct matrix){ .values = errors,
						.rows = (int)classes,
						.columns = count,
						.stride = (int)classes,
						.transposed = true },
			       (struct matrix){ .values = rows,
						.rows = count,
						.columns = (int)width,
						.stride = (int)width },
			       err);
}

static int add_shard(void *context, size_t shard, int thread, struct error *err)
{
	struct sweep *sweep = context;
	const struct examples *examples = sweep->examples;
	size_t gap = sweep->span.end - sweep->span.first, count = examples->count - gap;
	size_t at = count * shard / sweep->shard_count,
	       end = count * (shard + 1) / sweep->shard_count;
	float *rows = malloc(PIECE * (examples_width(examples) + examples->head.class_count) *
			     sizeof(*rows));
	int ret = rows ? 0 : error_memory(err);

	while (!ret && at < end) {
		bool before = at < sweep->span.first;
		size_t stop = MIN(MIN(at + PIECE, end), before ? sweep->span.first : end);

		ret = add_span(
			sweep, shard, rows,
			(struct span){ .first = at + !before * gap, .end = stop + !before * gap },
			err);
		at = stop;
	}
	free(rows);
	return ret;
}

int loss_gradient(double *loss, float *gradient, const struct examples *examples,
		  struct span skipped, const float *weights, const struct thread_pool *pool,
		  struct error *err)
{
	size_t size = examples->head.class_count * examples_width(examples);
	struct sweep sweep = { .examples = examples, .weights = weights, .span = skipped };
	double total = 0;
	int ret;

	sweep.shard_count = MIN(MIN(DIV_ROUND_UP(examples->count, PIECE), SHARDS),
				DIV_ROUND_UP(SHARDS_BYTES, size * sizeof(float)));
	sweep.out = calloc(sweep.shard_count * size, sizeof(float));
	ret = sweep.out ? thread_pool_run(pool, sweep.shard_count, add_shard, &sweep, err) :
			  error_memory(err);
	for (size_t i = 0; i < sweep.shard_count; i++)
		total += sweep.totals[i];
	*loss = 0;
	memset(gradient, 0, size * sizeof(*gradient));
	for (size_t i = 0; !ret && total && i < sweep.shard_count; i++) {
		*loss += sweep.losses[i] / total;
		cpu_add_scaled(gradient, sweep.out + i * size, (float)(1 / total), size);
	}
	free(sweep.out);
	return ret;
}

int loss_held_out(struct weighted *sum, const struct examples *examples, const float *logits,
		  float gain, float centre, float doubt, struct error *err)
{
	size_t classes = examples->head.class_count;
	float *values = malloc(classes * sizeof(*values));

	if (!values)
		return error_memory(err);
	*sum = (struct weighted){ 0 };
	for (size_t i = 0; i < examples_held_out(examples); i++, logits += classes) {
#pragma omp simd
		for (size_t c = 0; c < classes; c++)
			values[c] = gain * (logits[c] - centre);
		sum->loss += loss_of_example(examples, &examples->items[i], values, doubt);
		sum->weight += examples->items[i].weight;
	}
	free(values);
	return 0;
}
