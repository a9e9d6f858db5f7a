// SPDX-License-Identifier: MIT
/*
 * Ridge regression from two sums of each shard: of its held-out examples, and of the rest. The penalty is
 * chosen by the squared error, which the first of those gives without another question.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "train/training_run.h"

struct solving {
	struct training_run *training_run;
	struct sums all, held_out, scratch;
	double penalty, error; /* of the best trial so far */
};

static int take_sums(void *context, size_t shard, struct message *answer, struct error *err)
{
	return sums_add_packed(context, (struct slice[]){ bytes_slice(&answer->data) }, err);
}

static int gather(struct training_run *training_run, struct sums *sums, bool held_out)
{
	return training_run_ask(
		training_run,
		(struct question){ json_pack("{ss sb}", "kind", "sums", "held_out", held_out),
				   .most = sums_packed_size(sums->width, sums->class_count),
				   take_sums, .context = sums, true });
}

/* Returns whether it is the best so far. The final weights serve as room for the attempt. */
static int try_penalty(struct solving *solving, double penalty)
{
	struct training_run *training_run = solving->training_run;
	struct fitted *fit = &training_run->fit;
	double error;
	int ret = ridge_solve(fit->weights, &solving->scratch, &solving->all, &solving->held_out,
			      penalty, &training_run->options->pool, training_run->err);

	if (ret)
		return ret == -EDOM && isfinite(solving->error) ? 0 : ret;
	error = sums_error(&solving->held_out, fit->weights);
	if (!(error < solving->error))
		return 0;
	memcpy(fit->trial, fit->weights, training_run_size(training_run) * sizeof(float));
	solving->penalty = penalty;
	solving->error = error;
	return 1;
}

/* Raise the penalty while that helps; or if it never did, lower it. */
static int search(struct solving *solving)
{
	double factor = SEARCH_FACTOR;
	int ret = try_penalty(solving, solving->penalty);

	for (int i = 0; ret >= 0 && i < SEARCH_STEPS; i++) {
		ret = try_penalty(solving, solving->penalty * factor);
		if (!ret && i)
			break;
		if (!ret)
			factor = 1 / factor;
	}
	return MIN(ret, 0);
}

static int solve(struct solving *solving)
{
	struct training_run *training_run = solving->training_run;
	struct fitted *fit = &training_run->fit;
	int ret = gather(training_run, &solving->all, false) ?:
		gather(training_run, &solving->held_out, true);

	if (ret)
		return ret;
	sums_add(&solving->all, &solving->held_out);
	solving->penalty =
		RIDGE_PENALTY * sums_variance(&solving->all) / (double)training_run->count;
	ret = training_run->held_out ? search(solving) : 0;
	if (!ret)
		ret = ridge_solve(fit->weights, &solving->scratch, &solving->all, NULL,
				  solving->penalty, &training_run->options->pool,
				  training_run->err);
	if (!training_run->held_out)
		memcpy(fit->trial, fit->weights, training_run_size(training_run) * sizeof(float));
	return ret;
}

int solve_from_statistics(struct training_run *training_run)
{
	struct solving solving = { training_run, .error = INFINITY };
	struct sums *sums[] = { &solving.all, &solving.held_out, &solving.scratch };
	const struct examples *examples = &training_run->examples;
	int ret = 0;

	for (size_t i = 0; !ret && i < ARRAY_SIZE(sums); i++)
		ret = sums_init(sums[i], examples_width(examples), examples->head.class_count,
				training_run->err);
	ret = ret ?: solve(&solving);
	for (size_t i = 0; i < ARRAY_SIZE(sums); i++)
		sums_release(sums[i]);
	return ret;
}
