// SPDX-License-Identifier: MIT
/*
 * Choosing the examples to hold out, and recording the choice. Gathered examples are dealt into
 * folds by class. Those that stay in place cannot be, so each shard holds out one fold by chance.
 */
#include <stdlib.h>

#include "train/training_run.h"

struct hold_out_request {
	bool independent;
	uint64_t seed;
	size_t total; /* examples in all shards; 0 holds out none */
	const uint64_t *strata;
	size_t stratum_count;
};

struct hold_out_result {
	size_t held_out;
};

static const struct struct_field request_fields[] = {
	FIELD_BOOL(struct hold_out_request, independent),
	FIELD_RAW(struct hold_out_request, seed),
	FIELD_COUNT(struct hold_out_request, total),
	FIELD_ARRAY(struct hold_out_request, strata, stratum_count),
};

static const struct struct_field result_fields[] = {
	FIELD_COUNT(struct hold_out_result, held_out),
};

static int hold_out(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct hold_out_request *in = request;
	struct examples *examples = &shard->examples;

	if (!shard->fetched || shard->sgd_worker ||
	    in->stratum_count != 2 * examples->head.class_count)
		return error_malformed(err, "the examples cannot be divided so");
	examples->head.independent = in->independent;
	examples_hold_out_by_chance(examples, in->seed, in->total);
	examples_weigh(examples, (struct span){ .end = examples->count }, in->strata);
	((struct hold_out_result *)result)->held_out = examples_held_out(examples);
	return 0;
}

const struct shard_op hold_out_op = {
	.name = "hold_out",
	.request = &(const struct struct_type)STRUCT_TYPE(struct hold_out_request, request_fields),
	.result = &(const struct struct_type)STRUCT_TYPE(struct hold_out_result, result_fields),
	.run = hold_out,
	.state = SHARD_CLASSIFIED,
	.latest = SHARD_HELD_OUT,
	.next = SHARD_HELD_OUT,
};

static int take_held_out(void *context, size_t shard, const void *value, struct error *err)
{
	const struct hold_out_result *result = value;
	struct training_run *run = context;

	if (result->held_out > run->shard_counts[shard])
		return error_malformed(err, "more examples are held out than there are");
	run->held_out += result->held_out;
	return 0;
}

int hold_out_examples(struct training_run *run)
{
	struct hold_out_request request = {
		.independent = run->examples.head.independent,
		.seed = run->options->seed,
		.total = run->count,
		.strata = run->strata,
		.stratum_count = 2 * run->examples.head.class_count,
	};
	struct shard_call call = {
		.op = &hold_out_op,
		.request = &request,
		.take = take_held_out,
		.context = run,
	};
	int ret;

	if (!leaves_examples_in_place(run->options))
		return examples_make_folds(&run->examples, run->options->seed, run->err);
	ret = session_call(run->session, &call, run->err);
	if (ret || 2 * run->held_out <= run->count)
		return ret;

	/* With few examples or few groups, chance may leave too little to learn from. */
	request.total = 0;
	run->held_out = 0;
	return session_call(run->session, &call, run->err);
}

/* Of the photos that fine-tuning needed. */
struct finish_result {
	uint64_t computed, bytes_read;
};

static const struct struct_field finish_fields[] = {
	FIELD_INT(struct finish_result, computed, 0, UINT32_MAX),
	FIELD_INT(struct finish_result, bytes_read, 0, (int64_t)1 << 50),
};

/* The request has the examples that the solver held out, if the shard has no fold of its own. */
static int finish(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct hash_list *held_out = request;
	struct finish_result *out = result;

	if (!shard->examples.fold_count)
		examples_hold_out(&shard->examples, held_out->hashes, held_out->count);
	out->computed = shard->computed;
	out->bytes_read = shard->bytes_read;
	return provenance_list(&shard->provenance, &shard->examples, err);
}

const struct shard_op finish_op = {
	.name = "finish_shard",
	.request = &hash_list_type,
	.result = &(const struct struct_type)STRUCT_TYPE(struct finish_result, finish_fields),
	.run = finish,
	.state = SHARD_DELIVERED,
	.next = SHARD_FINISHED,
};

static int take_finished(void *context, size_t shard, const void *value, struct error *err)
{
	const struct finish_result *result = value;
	struct train_report *report = context;

	report->computed += result->computed;
	report->bytes_read += result->bytes_read;
	return 0;
}

int finish_shards(struct training_run *run)
{
	size_t count = run->examples.folds[0].end;
	uint64_t *hashes = calloc(count + 1, sizeof(*hashes));
	struct shard_call call = {
		.op = &finish_op,
		.request = &(struct hash_list){ .hashes = hashes, .count = count },
		.take = take_finished,
		.context = run->report,
	};
	int ret;

	if (!hashes)
		return error_memory(run->err);
	for (size_t i = 0; i < count; i++)
		hashes[i] = run->examples.items[i].hash;
	qsort(hashes, count, sizeof(*hashes), compare_hashes);
	ret = session_call(run->session, &call, run->err);
	free(hashes);
	return ret;
}
