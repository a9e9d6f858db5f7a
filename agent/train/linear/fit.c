// SPDX-License-Identifier: MIT
#include "train/linear/fit.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/vector.h"
#include "train/linear/calibration.h"
#include "train/linear/lbfgs.h"
#include "train/linear/loss.h"

/* In the units of RIDGE_PENALTY. */
#define LOGISTIC_PENALTY 0.02

/* The fractions by which a loss has to fall for more work to be worthwhile. */
#define WORTH_SEARCHING 0.005
#define WORTH_STEPPING 0.002
/* And by which a held-out loss has to rise for more work to be hopeless. */
#define OVERFITTING 0.01
#define MOST_STEPS 40

/* One model for each fold, which has learned from all the others. */
struct candidate {
	double penalty;
	float *weights, *logits;
	struct calibration calibration;
};

struct fitting {
	struct fitted *fit;
	const struct examples *examples;
	const struct thread_pool *pool;
	size_t size; /* of one set of weights */
	struct sums all, folds[FOLD_LIMIT], scratch;
	bool logistic; /* ridge regression comes first */
	struct candidate best, next;
	struct error *err;
};

static size_t logit_count(const struct examples *examples)
{
	return examples_held_out(examples) * examples->head.class_count;
}

static int sum_span(struct fitting *fitting, struct sums *sums, struct span span)
{
	int ret = sums_init(sums, fitting->examples, fitting->err);

	if (ret)
		return ret;
	return sums_add_examples(sums, fitting->examples, span, fitting->pool, fitting->err);
}

static int prepare(struct fitting *fitting)
{
	const struct examples *examples = fitting->examples;
	struct span rest = { .first = examples_held_out(examples), .end = examples->count };
	bool summed = fitting->all.values;
	size_t size = fitting->size * examples->fold_count;
	size_t logits = logit_count(examples);
	int ret;

	fitting->best.weights = calloc(size + 1, sizeof(float));
	fitting->next.weights = calloc(size + 1, sizeof(float));
	fitting->best.logits = calloc(logits + 1, sizeof(float));
	fitting->next.logits = calloc(logits + 1, sizeof(float));
	if (!fitting->best.weights || !fitting->next.weights || !fitting->best.logits ||
	    !fitting->next.logits)
		return error_memory(fitting->err);

	ret = sums_init(&fitting->scratch, examples, fitting->err);
	if (!ret && !summed)
		ret = sum_span(fitting, &fitting->all, rest);
	for (int i = 0; !ret && i < examples->fold_count; i++) {
		ret = sum_span(fitting, &fitting->folds[i], examples->folds[i]);
		if (!ret && !summed)
			sums_add(&fitting->all, &fitting->folds[i]);
	}
	return ret;
}

/* Keep the next candidate if it is better. *@gain gets the fraction by which it is. */
static int validate(struct fitting *fitting, double *gain)
{
	const struct examples *examples = fitting->examples;
	struct candidate best = fitting->best, *next = &fitting->next;
	int ret = 0;

	for (int i = 0; !ret && i < examples->fold_count; i++) {
		struct span fold = examples->folds[i];

		ret = loss_logits(next->logits + fold.first * examples->head.class_count, examples,
				  fold, next->weights + i * fitting->size, fitting->pool,
				  fitting->err);
	}
	next->calibration = best.calibration;
	if (!ret)
		ret = calibration_fit(&next->calibration, examples, next->logits, fitting->err);
	*gain = ret ? 0 : 1 - next->calibration.loss / best.calibration.loss;
	if (*gain > 0) {
		fitting->best = *next;
		*next = best;
	}
	return ret;
}

/*
 * Improve @weights until their loss levels out. With plentiful examples each step is a candidate,
 * and it is the held-out loss that counts.
 */
static int descend(struct fitting *fitting, float *weights, struct span skipped, double penalty)
{
	struct descent descent = { .examples = fitting->examples,
				   .skipped = skipped,
				   .curvature = &fitting->scratch,
				   .pool = fitting->pool,
				   .penalty = penalty,
				   .weights = weights };
	bool validates = fitting->examples->plentiful;
	double worthwhile = validates ? WORTH_SEARCHING : WORTH_STEPPING, gain;
	int ret = descent_start(&descent, fitting->err), slow = 0;

	for (int i = 0; !ret && slow < 2 && i < MOST_STEPS; i++) {
		ret = descent_step(&descent, &gain, fitting->err);
		if (!ret && validates) {
			memcpy(fitting->next.weights, weights, fitting->size * sizeof(float));
			ret = validate(fitting, &gain);
			if (i && gain < -OVERFITTING)
				break;
		}
		slow = gain < worthwhile ? slow + 1 : 0;
	}
	free(descent.vectors);
	return ret;
}

/* Ridge regression is solved afresh, and logistic regression starts from the best so far. */
static int try_penalty(struct fitting *fitting, double penalty, double *gain)
{
	const struct examples *examples = fitting->examples;
	size_t size = fitting->size;
	int ret = 0;

	*gain = 0;
	fitting->next.penalty = penalty;
	for (int i = 0; !ret && i < examples->fold_count; i++) {
		float *weights = fitting->next.weights + i * size;

		if (fitting->logistic) {
			memcpy(weights, fitting->best.weights + i * size, size * sizeof(float));
			ret = descend(fitting, weights, examples->folds[i], penalty);
		} else {
			ret = ridge_solve(weights, &fitting->scratch, &fitting->all,
					  &fitting->folds[i], penalty, fitting->pool, fitting->err);
		}
	}
	if (!ret)
		ret = validate(fitting, gain);
	return ret == -EDOM && isfinite(fitting->best.calibration.loss) ? 0 : ret;
}

/* Raise the penalty while that helps; or if it never did, lower it. */
static int search(struct fitting *fitting, double start)
{
	double factor = SEARCH_FACTOR, gain;
	int ret;

	fitting->best.calibration.loss = INFINITY;
	ret = try_penalty(fitting, start, &gain);
	for (int i = 0; !ret && i < SEARCH_STEPS; i++) {
		ret = try_penalty(fitting, fitting->best.penalty * factor, &gain);
		if (gain <= 0 && !i)
			factor = 1 / factor;
		else if (gain < WORTH_SEARCHING)
			break;
	}
	return ret;
}

/* Fold the best candidate's calibration into it and into the final weights. */
static void apply_calibration(struct fitting *fitting)
{
	const struct examples *examples = fitting->examples;
	struct candidate *best = &fitting->best;
	size_t classes = examples->head.class_count, width = examples_width(examples);

	calibration_apply(fitting->fit->weights, classes, width, best->calibration);
	calibration_apply(best->weights, classes * examples->fold_count, width, best->calibration);
	calibration_apply(best->logits, logit_count(examples), 1, best->calibration);
	best->calibration = (struct calibration){ .gain = 1, .loss = best->calibration.loss };
}

/* The final weights start from their own ridge solution, moved as the first fold's was. */
static int refine(struct fitting *fitting, double penalty)
{
	const struct examples *examples = fitting->examples;
	struct fitted *fit = fitting->fit;
	int ret;

	fitting->logistic = true;
	if (!examples->fold_count)
		return descend(fitting, fit->weights, (struct span){ 0 }, penalty);
	cpu_add_scaled(fit->weights, fitting->best.weights, -1, fitting->size);
	if (examples->plentiful) {
		/* The penalty hardly matters: stopping early regularises for less work. */
		memcpy(fit->validation, fitting->best.weights, fitting->size * sizeof(float));
		ret = descend(fitting, fit->validation, examples->folds[0], penalty);
	} else {
		ret = search(fitting, penalty);
	}
	cpu_add_scaled(fit->weights, fitting->best.weights, 1, fitting->size);
	if (!ret && !examples->plentiful)
		ret = descend(fitting, fit->weights, (struct span){ 0 }, fitting->best.penalty);
	apply_calibration(fitting);
	return ret;
}

static int fit_all(struct fitting *fitting)
{
	struct fitted *fit = fitting->fit;
	const struct examples *examples = fitting->examples;
	double unit = sums_variance(&fitting->all) / (double)examples->count;
	bool has_contrast = examples->head.class_count > 1;
	int ret;

	for (size_t i = 0; i < examples->count; i++)
		has_contrast |= !examples->items[i].positives;
	fitting->best.penalty = RIDGE_PENALTY * unit;
	fitting->best.calibration = RIDGE_CALIBRATION;
	ret = examples->fold_count ? search(fitting, RIDGE_PENALTY * unit) : 0;
	if (!ret)
		ret = ridge_solve(fit->weights, &fitting->scratch, &fitting->all, NULL,
				  fitting->best.penalty, fitting->pool, fitting->err);
	apply_calibration(fitting);
	if (!ret && has_contrast)
		ret = refine(fitting, LOGISTIC_PENALTY * unit);
	if (!ret && !cpu_all_finite(fit->weights, fitting->size))
		ret = error_set(fitting->err, -EDOM, "the weights came out as no numbers");
	memcpy(fit->validation, examples->fold_count ? fitting->best.weights : fit->weights,
	       fitting->size * sizeof(float));
	return ret;
}

int fit_examples(struct fitted *fit, const struct examples *examples, struct sums *all,
		 const struct thread_pool *pool, struct error *err)
{
	struct fitting fitting = { .fit = fit,
				   .examples = examples,
				   .pool = pool,
				   .size = examples_weight_count(examples),
				   .all = *all,
				   .err = err };
	int ret = prepare(&fitting);

	all->values = NULL;
	if (!ret)
		ret = fit_all(&fitting);
	fit->logits = fitting.best.logits;
	free(fitting.best.weights);
	free(fitting.next.weights);
	free(fitting.next.logits);
	for (int i = 0; i < FOLD_LIMIT; i++)
		sums_release(&fitting.folds[i]);
	sums_release(&fitting.scratch);
	sums_release(&fitting.all);
	return ret;
}

int fitted_init(struct fitted *fit, const struct examples *examples, struct error *err)
{
	size_t size = examples_weight_count(examples);

	*fit = (struct fitted){ .weights = calloc(size, sizeof(float)),
				.validation = calloc(size, sizeof(float)) };
	return fit->weights && fit->validation ? 0 : error_memory(err);
}

void fitted_release(struct fitted *fit)
{
	free(fit->weights);
	free(fit->validation);
	free(fit->logits);
}
