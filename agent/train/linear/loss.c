// SPDX-License-Identifier: MIT
#include "train/linear/loss.h"

#include <math.h>
#include <stdlib.h>

#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"

#define PIECE ((size_t)256)
/* The gradient is made of partial sums, added in order so that threads change no bit. */
#define PARTIALS ((size_t)16)
#define PARTIALS_BYTES (256 * MIB)
#define TINY 1e-30f

/*
 * These two turn an example's logits into their gradient, and return its loss. A fraction
 * @smoothing of each target is spread over the other outcomes.
 */
static double softmax_loss(const struct examples *examples, const struct example *example,
			   float *values, float smoothing)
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

		loss = smoothing * (first - mean - logf(values[targets->class] + TINY));
		for (const struct target *target = targets;
		     target < targets + example->target_count; target++) {
			if (target->negative)
				continue;
			loss -= (1 - smoothing) * share * logf(values[target->class] + TINY);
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
 * A photo with a positive label counts against all its other classes. One with none counts only
 * against those that it names.
 */
static double sigmoid_loss(const struct examples *examples, const struct example *example,
			   float *values, float smoothing)
{
	const struct target *target = example_targets(examples, example),
			    *end = target + example->target_count;
	double loss = 0;

	for (uint32_t c = 0; c < examples->head.class_count; c++) {
		bool named = target < end && target->class == c;
		float logit = values[c],
		      wanted = named && !target->negative ? 1 - smoothing : smoothing;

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
		       float *values, float smoothing)
{
	return example->weight *
		(examples->head.independent ? sigmoid_loss : softmax_loss)(examples, example,
									   values, smoothing);
}

struct pass {
	const struct examples *examples;
	const float *weights;
	struct span span; /* to score, or to skip */
	float *out;
	size_t partial_count;
	double losses[PARTIALS], totals[PARTIALS];
};

static int score(const struct pass *pass, float *logits, float *rows, struct span span,
		 struct error *err)
{
	int width = (int)examples_width(pass->examples);
	int classes = (int)pass->examples->head.class_count;
	int ret = examples_read(pass->examples, rows, span, err);

	if (ret)
		return ret;
	return matrix_multiply(logits, classes, false, 1,
			       matrix_dense(rows, (int)(span.end - span.first), width),
			       matrix_transposed(pass->weights, width, classes), err);
}

static int score_piece(void *context, size_t index, int thread, struct error *err)
{
	struct pass *pass = context;
	size_t first = pass->span.first + index * PIECE;
	struct span span = { .first = first, .end = MIN(first + PIECE, pass->span.end) };
	float *logits = pass->out + index * PIECE * pass->examples->head.class_count;
	float *rows = malloc(PIECE * examples_width(pass->examples) * sizeof(*rows));
	int ret = rows ? score(pass, logits, rows, span, err) : error_memory(err);

	free(rows);
	return ret;
}

int loss_logits(float *logits, const struct examples *examples, struct span span,
		const float *weights, const struct thread_pool *pool, struct error *err)
{
	struct pass pass = {
		.examples = examples, .weights = weights, .span = span, .out = logits
	};

	return thread_pool_run(pool, DIV_ROUND_UP(span.end - span.first, PIECE), score_piece, &pass,
			       err);
}

static int add_span(struct pass *pass, size_t partial, float *rows, struct span span,
		    struct error *err)
{
	const struct examples *examples = pass->examples;
	size_t width = examples_width(examples), classes = examples->head.class_count;
	float *errors = rows + PIECE * width, *values = errors;
	int count = (int)(span.end - span.first), ret = score(pass, errors, rows, span, err);

	for (size_t i = span.first; !ret && i < span.end; i++, values += classes) {
		const struct example *example = &examples->items[i];

		pass->losses[partial] += loss_of_example(examples, example, values, 0);
		pass->totals[partial] += example->weight;
		/* Products with denormal numbers are very slow. */
		for (size_t c = 0; c < classes; c++)
			values[c] = fabsf(values[c]) < 1e-12f ? 0 : values[c] * example->weight;
	}
	if (ret)
		return ret;
	return matrix_multiply(pass->out + partial * classes * width, (int)width, true, 1,
			       matrix_transposed(errors, (int)classes, count),
			       matrix_dense(rows, count, (int)width), err);
}

static int add_partial(void *context, size_t partial, int thread, struct error *err)
{
	struct pass *pass = context;
	const struct examples *examples = pass->examples;
	size_t gap = pass->span.end - pass->span.first, count = examples->count - gap;
	size_t at = count * partial / pass->partial_count,
	       end = count * (partial + 1) / pass->partial_count;
	float *rows = malloc(PIECE * (examples_width(examples) + examples->head.class_count) *
			     sizeof(*rows));
	int ret = rows ? 0 : error_memory(err);

	while (!ret && at < end) {
		bool before = at < pass->span.first;
		size_t stop = MIN(MIN(at + PIECE, end), before ? pass->span.first : end);
		struct span span = { .first = at + !before * gap, .end = stop + !before * gap };

		ret = add_span(pass, partial, rows, span, err);
		at = stop;
	}
	free(rows);
	return ret;
}

int loss_gradient(double *loss, float *gradient, const struct examples *examples,
		  struct span skipped, const float *weights, const struct thread_pool *pool,
		  struct error *err)
{
	size_t size = examples_weight_count(examples);
	struct pass pass = { .examples = examples, .weights = weights, .span = skipped };
	double total = 0;
	int ret;

	pass.partial_count = MIN(MIN(DIV_ROUND_UP(examples->count, PIECE), PARTIALS),
				 DIV_ROUND_UP(PARTIALS_BYTES, size * sizeof(float)));
	pass.out = calloc(pass.partial_count * size, sizeof(float));
	ret = pass.out ? thread_pool_run(pool, pass.partial_count, add_partial, &pass, err) :
			 error_memory(err);
	for (size_t i = 0; i < pass.partial_count; i++)
		total += pass.totals[i];
	*loss = 0;
	memset(gradient, 0, size * sizeof(*gradient));
	for (size_t i = 0; !ret && total && i < pass.partial_count; i++) {
		*loss += pass.losses[i] / total;
		cpu_add_scaled(gradient, pass.out + i * size, (float)(1 / total), size);
	}
	free(pass.out);
	return ret;
}
