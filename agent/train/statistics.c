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
	float *values; /* as sums_pack() lays them out */
	size_t count;
};

static const struct struct_field request_fields[] = { FIELD_BOOL(struct sums_request, held_out) };
static const struct struct_field result_fields[] = {
	FIELD_ARRAY(struct sums_result, values, count),
};

static int sum_examples(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct examples *examples = &shard->examples;
	const struct sums_request *in = request;
	struct sums_result *out = result;
	struct sums sums;
	int ret = sums_init(&sums, examples, err);

	if (!ret)
		ret = sums_add_examples(&sums, examples, examples_side(examples, in->held_out),
					shard->pool, err);
	out->count = sums_packed_count(&sums);
	out->values = pool_calloc(&shard->result_memory, out->count, sizeof(float));
	if (!ret && out->values)
		sums_pack(out->values, &sums);
	sums_release(&sums);
	return ret;
}

const struct shard_op sum_examples_op = {
	.name = "sum_examples",
	.request = &(const struct struct_type)STRUCT_TYPE(struct sums_request, request_fields),
	.result = &(const struct struct_type)STRUCT_TYPE(struct sums_result, result_fields),
	.run = sum_examples,
	.state = SHARD_HELD_OUT,
};

static int take_sums(void *sums, size_t shard, const void *value, struct error *err)
{
	const struct sums_result *result = value;

	return sums_add_packed(sums, result->values, result->count, err);
}

static int gather_sums(struct training_run *run, struct sums *sums, bool held_out)
{
	struct shard_call call = {
		.op = &sum_examples_op,
		.request = &(struct sums_request){ .held_out = held_out },
		.take = take_sums,
		.context = sums,
		.in_any_order = true,
	};
	int ret = sums_init(sums, &run->examples, run->err);

	if (ret)
		return ret;
	call.most = sums_packed_count(sums) * sizeof(float);
	return session_call(run->session, &call, run->err);
}

struct penalty_search {
	struct sums all, held_out, scratch;
	size_t bytes; /* of one set of weights */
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
	memcpy(fit->validation, fit->weights, search->bytes);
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
		ret = sums_init(&search.scratch, &run->examples, run->err);
	if (ret)
		goto out;
	search.bytes = examples_weight_count(&run->examples) * sizeof(float);
	sums_add(&search.all, &search.held_out);
	search.penalty = RIDGE_PENALTY * sums_variance(&search.all) / (double)run->count;
	if (run->held_out)
		ret = choose_penalty(run, &search);
	if (!ret)
		ret = ridge_solve(run->fit.weights, &search.scratch, &search.all, NULL,
				  search.penalty, &run->options->pool, run->err);
	if (!run->held_out)
		memcpy(run->fit.validation, run->fit.weights, search.bytes);
out:
	sums_release(&search.scratch);
	sums_release(&search.held_out);
	sums_release(&search.all);
	return ret;
}
