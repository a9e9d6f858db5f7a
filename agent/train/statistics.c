// SPDX-License-Identifier: MIT
/*
 * Ridge regression from two sums of each shard: of its held-out examples, and of the rest. The
 * penalty is chosen by the squared error, which the first of those gives without another call.
 */
#include <math.h>
#include <string.h>

#include "train/training_run.h"

struct sums_request {
	bool held_out;
};

struct sums_result {
	const float *values; /* as sums_pack() lays them out */
	size_t count;
};

static const struct struct_field request_fields[] = { FIELD_BOOL(struct sums_request, held_out) };
static const struct struct_field result_fields[] = {
	FIELD_ARRAY(struct sums_result, values, count),
};

static int sum_examples(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct examples *examples = &shard->examples;
	struct span span =
		examples_side(examples, ((const struct sums_request *)request)->held_out);
	struct sums_result *out = result;
	struct sums sums = { 0 };
	int ret = sums_init(&sums, examples_width(examples), examples->head.class_count, err);

	if (!ret)
		ret = sums_add_examples(&sums, examples, span, shard->pool, err);
	if (!ret)
		ret = sums_pack(&shard->packed, &sums, err);
	sums_release(&sums);
	out->values = (const float *)shard->packed.data;
	out->count = shard->packed.size / sizeof(float);
	return ret;
}

const struct shard_op sum_examples_op = {
	.name = "sum_examples",
	.request = &(const struct struct_type)STRUCT_TYPE(struct sums_request, request_fields),
	.result = &(const struct struct_type)STRUCT_TYPE(struct sums_result, result_fields),
	.run = sum_examples,
	.earliest = SHARD_HELD_OUT,
	.latest = SHARD_HELD_OUT,
};

static int take_sums(void *sums, size_t shard, const void *value, struct error *err)
{
	const struct sums_result *result = value;
	struct slice in = { .data = (const uint8_t *)result->values,
			    .size = result->count * sizeof(float) };

	return sums_add_packed(sums, &in, err);
}

static int gather_sums(struct training_run *run, struct sums *sums, bool held_out)
{
	size_t width = examples_width(&run->examples), classes = run->examples.head.class_count;
	struct shard_call call = {
		.op = &sum_examples_op,
		.request = &(struct sums_request){ .held_out = held_out },
		.most = sums_packed_size(width, classes),
		.take = take_sums,
		.context = sums,
		.in_any_order = true,
	};
	int ret = sums_init(sums, width, classes, run->err);

	if (ret)
		return ret;
	return session_call(run->session, &call, run->err);
}

struct penalty_search {
	struct sums all, held_out, scratch;
	double penalty, error; /* the best so far */
};

/* Returns whether it is the best so far. The final weights serve as room for the attempt. */
static int try_penalty(struct training_run *run, struct penalty_search *search, double penalty)
{
	struct fitted *fit = &run->fit;
	double error;
	int ret = ridge_solve(fit->weights, &search->scratch, &search->all, &search->held_out,
			      penalty, &run->options->pool, run->err);

	if (ret)
		return ret == -EDOM && isfinite(search->error) ? 0 : ret;
	error = sums_error(&search->held_out, fit->weights);
	if (!(error < search->error))
		return 0;
	memcpy(fit->validation, fit->weights, training_run_size(run) * sizeof(float));
	search->penalty = penalty;
	search->error = error;
	return 1;
}

/* Raise the penalty while that helps; or if it never did, lower it. */
static int choose_penalty(struct training_run *run, struct penalty_search *search)
{
	double factor = SEARCH_FACTOR;
	int ret = try_penalty(run, search, search->penalty);

	for (int i = 0; ret >= 0 && i < SEARCH_STEPS; i++) {
		ret = try_penalty(run, search, search->penalty * factor);
		if (!ret && i)
			break;
		if (!ret)
			factor = 1 / factor;
	}
	return MIN(ret, 0);
}

int solve_from_statistics(struct training_run *run)
{
	struct penalty_search search = { .error = INFINITY };
	int ret = gather_sums(run, &search.all, false);

	if (!ret)
		ret = gather_sums(run, &search.held_out, true);
	if (!ret)
		ret = sums_init(&search.scratch, search.all.width, search.all.class_count,
				run->err);
	if (ret)
		goto out;
	sums_add(&search.all, &search.held_out);
	search.penalty = RIDGE_PENALTY * sums_variance(&search.all) / (double)run->count;
	if (run->held_out)
		ret = choose_penalty(run, &search);
	if (!ret)
		ret = ridge_solve(run->fit.weights, &search.scratch, &search.all, NULL,
				  search.penalty, &run->options->pool, run->err);
	if (!run->held_out)
		memcpy(run->fit.validation, run->fit.weights,
		       training_run_size(run) * sizeof(float));
out:
	sums_release(&search.scratch);
	sums_release(&search.held_out);
	sums_release(&search.all);
	return ret;
}
