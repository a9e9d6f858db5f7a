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
	const struct examples *examples;
	const struct thread_pool *pool;
	size_t size; /* of one set of weights */
	struct sums all, folds[FOLD_LIMIT], scratch;
	struct candidate best, next;
	struct error *err;
};

static size_t logit_count(const struct examples *examples)
{
	return examples_held_out(examples) * examples->head.class_count;
}

static int sum_span(struct fitting *fitting, struct sums *sums, struct span span)
{
	int ret =
		sums_init(sums, fitting->scratch.width, fitting->scratch.class_count, fitting->err);

	if (ret)
		return ret;
	return sums_add_examples(sums, fitting->examples, span, fitting->pool, fitting->err);
}

static int prepare(struct fitting *fitting, struct fitted *fit)
{
	const struct examples *examples = fitting->examples;
	size_t width = examples_width(examples), classes = examples->head.class_count;
	struct span rest = { .first = examples_held_out(examples), .end = examples->count };
	bool summed = fitting->all.values;
	size_t size = fitting->size * examples->fold_count;
	size_t logits = logit_count(examples);
	int ret;

	fit->weights = calloc(fitting->size + 1, sizeof(float));
	fit->validation = calloc(fitting->size + 1, sizeof(float));
	fitting->best.weights = calloc(size + 1, sizeof(float));
	fitting->next.weights = calloc(size + 1, sizeof(float));
	fitting->best.logits = calloc(logits + 1, sizeof(float));
	fitting->next.logits = calloc(logits + 1, sizeof(float));
	if (!fit->weights || !fit->validation || !fitting->best.weights || !fitting->next.weights ||
	    !fitting->best.logits || !fitting->next.logits)
		return error_memory(fitting->err);

	ret = sums_init(&fitting->scratch, width, classes, fitting->err);
	if (!ret && !summed)
		ret = sum_span(fitting, &fitting->all, rest);
	for (int i = 0; !ret && i < examples->fold_count; i++) {
		ret = sum_span(fitting, &fitting->folds[i], examples->folds[i]);
		if (!ret && !summed)
			sums_add(&fitting->all, &fitting->folds[i]);
	}
	return ret;
}

static int validate(struct fitting *fitting, struct candidate *candidate)
{
	const struct examples *examples = fitting->examples;
	int ret = 0;

	for (int i = 0; !ret && i < examples->fold_count; i++)
		ret = loss_logits(
			candidate->logits + examples->folds[i].first * examples->head.class_count,
			examples, examples->folds[i], candidate->weights + i * fitting->size,
			fitting->pool, fitting->err);
	if (ret)
		return ret;
	return calibration_fit(&candidate->calibration, examples, candidate->logits, fitting->err);
}

/* Keeps the next candidate if it is better. Returns the fraction by which it is. */
static double keep_better(struct fitting *fitting)
{
	struct candidate earlier = fitting->best;
	double gain = 1 - fitting->next.calibration.loss / earlier.calibration.loss;

	if (gain > 0) {
		fitting->best = fitting->next;
		fitting->next = earlier;
	}
	return gain;
}

static int try_ridge(struct fitting *fitting)
{
	int ret = 0;

	for (int i = 0; !ret && i < fitting->examples->fold_count; i++)
		ret = ridge_solve(fitting->next.weights + i * fitting->size, &fitting->scratch,
				  &fitting->all, &fitting->folds[i], fitting->next.penalty,
				  fitting->pool, fitting->err);
	return ret;
}

static int descend(struct fitting *fitting, float *weights, struct span skipped, double penalty)
{
	struct descent descent = { .examples = fitting->examples,
				   .skipped = skipped,
				   .curvature = &fitting->scratch,
				   .pool = fitting->pool,
				   .penalty = penalty,
				   .weights = weights };
	int ret = descent_start(&descent, fitting->err), slow = 0;

	for (int i = 0; !ret && slow < 2 && i < MOST_STEPS; i++) {
		double gain;

		ret = descent_step(&descent, &gain, fitting->err);
		slow = gain < WORTH_STEPPING ? slow + 1 : 0;
	}
	descent_release(&descent);
	return ret;
}

static int try_logistic(struct fitting *fitting)
{
	const struct examples *examples = fitting->examples;
	int ret = 0;

	memcpy(fitting->next.weights, fitting->best.weights,
	       examples->fold_count * fitting->size * sizeof(float));
	for (int i = 0; !ret && i < examples->fold_count; i++)
		ret = descend(fitting, fitting->next.weights + i * fitting->size,
			      examples->folds[i], fitting->next.penalty);
	return ret;
}

static int try_penalty(struct fitting *fitting, int (*attempt)(struct fitting *), double penalty,
		       double *gain)
{
	int ret;

	fitting->next.penalty = penalty;
	fitting->next.calibration = fitting->best.calibration;
	ret = attempt(fitting);
	if (!ret)
		ret = validate(fitting, &fitting->next);
	*gain = ret ? 0 : keep_better(fitting);
	return ret == -EDOM && isfinite(fitting->best.calibration.loss) ? 0 : ret;
}

/* Raise the penalty while that helps; or if it never did, lower it. */
static int search(struct fitting *fitting, int (*attempt)(struct fitting *), double start)
{
	double factor = SEARCH_FACTOR, gain;
	int ret;

	fitting->best.calibration.loss = INFINITY;
	ret = try_penalty(fitting, attempt, start, &gain);
	for (int i = 0; !ret && i < SEARCH_STEPS; i++) {
		ret = try_penalty(fitting, attempt, fitting->best.penalty * factor, &gain);
		if (gain <= 0 && !i)
			factor = 1 / factor;
		else if (gain < WORTH_SEARCHING)
			break;
	}
	return ret;
}

/* With this many examples the penalty hardly matters: stopping early regularises for less work. */
static int descend_while_it_helps(struct fitting *fitting, double penalty)
{
	size_t bytes = fitting->size * sizeof(float);
	struct descent descent = { .examples = fitting->examples,
				   .skipped = fitting->examples->folds[0],
				   .curvature = &fitting->scratch,
				   .pool = fitting->pool,
				   .penalty = penalty,
				   .weights = malloc(bytes) };
	int slow = 0, ret;

	if (!descent.weights)
		return error_memory(fitting->err);
	memcpy(descent.weights, fitting->best.weights, bytes);
	ret = descent_start(&descent, fitting->err);
	for (int i = 0; !ret && slow < 2 && i < MOST_STEPS; i++) {
		double gain;

		ret = descent_step(&descent, &gain, fitting->err);
		memcpy(fitting->next.weights, descent.weights, bytes);
		fitting->next.calibration = fitting->best.calibration;
		if (!ret)
			ret = validate(fitting, &fitting->next);
		gain = ret ? 0 : keep_better(fitting);
		slow = gain < WORTH_SEARCHING ? slow + 1 : 0;
		if (i && gain < -OVERFITTING)
			break;
	}
	descent_release(&descent);
	free(descent.weights);
	return ret;
}

/* Fold the best candidate's calibration into it and into the final weights. */
static void apply_calibration(struct fitting *fitting, struct fitted *fit)
{
	const struct examples *examples = fitting->examples;
	struct candidate *best = &fitting->best;
	size_t classes = examples->head.class_count, width = examples_width(examples);

	calibration_apply(fit->weights, classes, width, best->calibration);
	calibration_apply(best->weights, classes * examples->fold_count, width, best->calibration);
	calibration_apply(best->logits, logit_count(examples), 1, best->calibration);
	best->calibration =
		(struct calibration){ .gain = 1, .centre = 0, .loss = best->calibration.loss };
}

/* The final weights start from their own ridge solution, moved as the first fold's was. */
static int refine(struct fitting *fitting, struct fitted *fit, double penalty)
{
	const struct examples *examples = fitting->examples;
	int ret;

	if (!examples->fold_count)
		return descend(fitting, fit->weights, (struct span){ 0 }, penalty);
	cpu_add_scaled(fit->weights, fitting->best.weights, -1, fitting->size);
	ret = examples->plentiful ? descend_while_it_helps(fitting, penalty) :
				    search(fitting, try_logistic, penalty);
	cpu_add_scaled(fit->weights, fitting->best.weights, 1, fitting->size);
	if (!ret && !examples->plentiful)
		ret = descend(fitting, fit->weights, (struct span){ 0 }, fitting->best.penalty);
	apply_calibration(fitting, fit);
	return ret;
}

static int fit_all(struct fitting *fitting, struct fitted *fit)
{
	const struct examples *examples = fitting->examples;
	double unit = sums_variance(&fitting->all) / (double)examples->count;
	bool has_contrast = examples->head.class_count > 1;
	int ret;

	for (size_t i = 0; i < examples->count; i++)
		has_contrast |= !examples->items[i].positives;
	fitting->best.penalty = RIDGE_PENALTY * unit;
	fitting->best.calibration = RIDGE_CALIBRATION;
	ret = examples->fold_count ? search(fitting, try_ridge, RIDGE_PENALTY * unit) : 0;
	if (!ret)
		ret = ridge_solve(fit->weights, &fitting->scratch, &fitting->all, NULL,
				  fitting->best.penalty, fitting->pool, fitting->err);
	apply_calibration(fitting, fit);
	if (!ret && has_contrast)
		ret = refine(fitting, fit, LOGISTIC_PENALTY * unit);
	if (!ret && !cpu_all_finite(fit->weights, fitting->size))
		ret = error_set(fitting->err, -EDOM, "the weights came out as no numbers");
	memcpy(fit->validation, examples->fold_count ? fitting->best.weights : fit->weights,
	       fitting->size * sizeof(float));
	return ret;
}

int fit_examples(struct fitted *fit, const struct examples *examples, struct sums *all,
		 const struct thread_pool *pool, struct error *err)
{
	struct fitting fitting = { .examples = examples,
				   .pool = pool,
				   .size = examples->head.class_count * examples_width(examples),
				   .err = err };
	int ret;

	*fit = (struct fitted){ 0 };
	fitting.all = *all;
	all->values = NULL;
	ret = prepare(&fitting, fit);
	if (!ret)
		ret = fit_all(&fitting, fit);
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

void fitted_release(struct fitted *fit)
{
	free(fit->weights);
	free(fit->validation);
	free(fit->logits);
}
