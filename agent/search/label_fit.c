// SPDX-License-Identifier: MIT
#include "search/label_fit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "kernels/cpu/vector.h"

/* With fewer photos for each, the axes would be those of single photos. */
#define PHOTOS_PER_AXIS 8
#define POWER_STEPS 8

/* The inverse of the variance around a label's mean, where whitened photos have a length of 1. */
#define PRECISION 80

/* A mean is shrunk as if the label had this many more examples, at the centre. */
#define PRIOR_EXAMPLES 5

/* Before looking at the photo, one label in ten is taken to be wrong. */
#define WRONG_ODDS (1.0 / 9)

int label_sum_compare(const void *first, const void *second)
{
	const struct label_sum *a = first, *b = second;

	return text_compare_words(a->label, b->label) ?: ORDER(a->negative, b->negative);
}

static void scale(float *values, float factor, size_t count)
{
	for (size_t i = 0; i < count; i++)
		values[i] *= factor;
}

void features_to_direction(float *features, size_t width)
{
	scale(features, 1 / cpu_length(features, width), width);
}

/*
 * Find the first principal axis of @rows by power iteration, and take it out of them. Returns the
 * sum of their squares along it.
 */
static float take_axis(float *axis, float *next, float *rows, size_t count, size_t width)
{
	float squares = 0;

	memset(axis, 0, width * sizeof(*axis));
	for (size_t i = 0; i < count; i++) /* they are centred, so equal weights would cancel */
		cpu_add_scaled(axis, rows + i * width, 1 / (float)(i + 1), width);
	features_to_direction(axis, width);
	for (int step = 0; step < POWER_STEPS; step++) {
		memset(next, 0, width * sizeof(*next));
		for (float *row = rows; row < rows + count * width; row += width)
			cpu_add_scaled(next, row, cpu_dot(row, axis, width), width);
		memcpy(axis, next, width * sizeof(*axis));
		features_to_direction(axis, width);
	}
	for (float *row = rows; row < rows + count * width; row += width) {
		float along = cpu_dot(row, axis, width);

		cpu_add_scaled(row, axis, -along, width);
		squares += along * along;
	}
	return squares;
}

int label_model_fit(struct label_model *model, float *sample, size_t count, struct error *err)
{
	size_t width = model->width;
	size_t axis_count = MIN(MIN(count / PHOTOS_PER_AXIS, width / 2), FIT_AXIS_LIMIT);
	float *centre = model->axes, *axes = centre + width;
	float squares[FIT_AXIS_LIMIT], level, total;
	float *scratch = calloc(2 * width, sizeof(*scratch));

	if (!scratch)
		return error_memory(err);
	memset(centre, 0, width * sizeof(*centre));
	for (size_t i = 0; i < count; i++)
		cpu_add_scaled(centre, sample + i * width, 1 / (float)count, width);
	for (size_t i = 0; i < count; i++)
		cpu_add_scaled(sample + i * width, centre, -1, width);
	for (size_t i = 0; i < axis_count; i++)
		squares[i] = take_axis(axes + i * width, scratch, sample, count, width);

	/* Each axis is damped to the variance of the first that is left alone. */
	total = cpu_dot(sample, sample, count * width);
	level = take_axis(scratch + width, scratch, sample, count, width);
	for (size_t i = 0; i < axis_count; i++) {
		float kept = squares[i] > level ? sqrtf(level / squares[i]) : 1;

		scale(axes + i * width, sqrtf(1 - kept), width);
		total += kept * kept * squares[i];
	}
	free(scratch);
	model->axes_size = (1 + axis_count) * width;
	model->gain = 1 / sqrtf(total / (float)count + 1e-8f);

	for (size_t i = 0; i < model->sum_count; i++)
		label_model_whiten(model, model->sums[i].values, model->sums[i].count);
	return 0;
}

void label_model_whiten(const struct label_model *model, float *values, uint64_t count)
{
	size_t width = model->width;

	cpu_add_scaled(values, model->axes, -(float)count, width);
	for (size_t at = width; at < model->axes_size; at += width)
		cpu_add_scaled(values, model->axes + at, -cpu_dot(values, model->axes + at, width),
			       width);
	scale(values, model->gain, width);
}

int label_judge_start(struct label_judge *judge, const struct label_model *model, struct error *err)
{
	*judge = (struct label_judge){
		.model = model,
		.squares = calloc(model->sum_count + 1, sizeof(*judge->squares)),
		.taught = calloc(model->sum_count + 1, sizeof(*judge->taught)),
	};
	if (!judge->squares || !judge->taught)
		return error_memory(err);
	for (size_t i = 0; i < model->sum_count; i++) {
		const struct label_sum *sum = &model->sums[i];

		judge->squares[i] = cpu_dot(sum->values, sum->values, model->width);
		judge->positive_sums += !sum->negative;
		judge->positive_examples += sum->negative ? 0 : (double)sum->count;
	}
	return 0;
}

void label_judge_release(struct label_judge *judge)
{
	free(judge->squares);
	free(judge->taught);
}

/* The log of how much likelier the photo is under a label than around the centre. */
static double likelihood(const struct label_judge *judge, const float *photo,
			 const struct label_sum *sum, bool is_part)
{
	size_t width = judge->model->width;
	double product = cpu_dot(photo, sum->values, width);
	double square = judge->squares[sum - judge->model->sums];
	double count = (double)sum->count - is_part + PRIOR_EXAMPLES;

	if (is_part) {
		double own_square = cpu_dot(photo, photo, width);

		square += own_square - 2 * product;
		product -= own_square;
	}
	return PRECISION * (product / count - square / (2 * count * count));
}

/* The log of how common a label is, which stays finite for one with no other example. */
static double commonness(uint64_t examples)
{
	return log((double)examples + 0.5);
}

/* The photo is said to lack a label: is it more like those that have it than like the others? */
static struct label_verdict judge_negative(const struct label_judge *judge, const float *photo,
					   const struct label_sum *own)
{
	const struct label_sum *positive = own == judge->model->sums ? NULL : own - 1;
	double lead;

	if (!positive || !text_same_words(positive->label, own->label))
		return (struct label_verdict){ .logit = NAN };
	lead = likelihood(judge, photo, positive, false) - likelihood(judge, photo, own, true);
	return (struct label_verdict){ .logit = (float)(lead + log(WRONG_ODDS)),
				       .suggested = lead > 0 ? positive->label : NULL };
}

struct label_verdict label_judge_photo(const struct label_judge *judge, const float *photo,
				       const struct label_sum *own, bool rivals)
{
	const struct label_model *model = judge->model;
	struct label_verdict verdict = { 0 };
	double choices = fmax(judge->positive_sums - 1, 1); /* of a wrong label */
	double fit, best = -INFINITY, shares = 0; /* the rivals add up to @shares times the best */

	if (own->negative)
		return judge_negative(judge, photo, own);
	fit = likelihood(judge, photo, own, true) + commonness(own->count - 1);
	for (size_t i = 0; rivals && i < model->sum_count; i++) {
		const struct label_sum *rival = &model->sums[i];
		double evidence, rival_fit;

		if (rival->negative || judge->taught[i])
			continue;
		evidence = likelihood(judge, photo, rival, false);
		rival_fit = evidence + commonness(rival->count);
		if (rival_fit <= best) {
			shares += exp(rival_fit - best);
			continue;
		}
		shares = shares * exp(best - rival_fit) + 1;
		best = rival_fit;
		if (best > fit && (model->exclusive || evidence > 0))
			verdict.suggested = rival->label;
	}

	/* A wrong class is on a photo of another class. A wrong tag may be on any photo too. */
	if (!model->exclusive || best == -INFINITY) {
		double any = log(judge->positive_examples), top = fmax(best, any);

		shares = shares * exp(best - top) + exp(any - top);
		best = top;
	}
	verdict.logit = (float)(best + log(shares * WRONG_ODDS / choices) - fit);
	return verdict;
}
