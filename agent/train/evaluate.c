// SPDX-License-Identifier: MIT
/*
 * Evaluating new weights on the held-out examples. Those that stay in place are counted by their
 * shards, in results that add up and whose size does not depend on the number of examples.
 */
#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/vector.h"
#include "train/linear/loss.h"
#include "train/linear/abstention.h"
#include "train/training_run.h"

#define DIRECTION_PRECISION (1.0 / 16)

/* The request has the validation weights. */
static int score_held_out(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct examples *examples = &shard->examples;
	size_t classes = examples->head.class_count, size = examples_weight_count(examples);
	float *weights = pool_calloc(&shard->result_memory, size, sizeof(*weights));
	struct slice in = ((const struct packed *)request)->bytes;
	int ret;

	shard->logits =
		pool_calloc(&shard->own_memory, examples->folds[0].end * classes, sizeof(float));
	if (!weights || !shard->logits)
		return error_memory(err);
	ret = delta_unpack(&in, weights, NULL, size, err);
	if (ret)
		return ret;
	return loss_logits(shard->logits, examples, examples->folds[0], weights, shard->pool, err);
}

const struct shard_op score_held_out_op = {
	.name = "score_held_out",
	.request = &packed_type,
	.run = score_held_out,
	.state = SHARD_HELD_OUT,
	.next = SHARD_SCORED,
};

static const struct struct_field calibration_fields[] = {
	FIELD_FLOAT(struct calibration, gain, -INFINITY, INFINITY),
	FIELD_FLOAT(struct calibration, centre, -INFINITY, INFINITY),
	FIELD_FLOAT(struct calibration, doubt, 0, 1),
};

static const struct struct_field loss_fields[] = {
	FIELD_FLOAT(struct weighted, loss, -INFINITY, INFINITY),
	FIELD_FLOAT(struct weighted, weight, 0, INFINITY),
};

static int measure_loss(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct calibration *calibration = request;

	return calibration_sum_loss(result, *calibration, &shard->examples, shard->logits, err);
}

const struct shard_op measure_loss_op = {
	.name = "measure_loss",
	.request = &(const struct struct_type)STRUCT_TYPE(struct calibration, calibration_fields),
	.result = &(const struct struct_type)STRUCT_TYPE(struct weighted, loss_fields),
	.run = measure_loss,
	.state = SHARD_SCORED,
};

static int take_loss(void *context, size_t shard, const void *value, struct error *err)
{
	const struct weighted *part = value;
	struct weighted *sum = context;

	sum->loss += part->loss;
	sum->weight += part->weight;
	return 0;
}

static int measure_calibration(void *session, struct calibration *calibration, struct error *err)
{
	struct weighted sum = { 0 };
	struct shard_call call = {
		.op = &measure_loss_op,
		.request = calibration,
		.take = take_loss,
		.context = &sum,
	};
	int ret = session_call(session, &call, err);

	calibration->loss = sum.loss / sum.weight;
	return ret;
}

/* Have the shards score their held-out examples, and improve @calibration on those. */
static int calibrate(struct training_run *run, struct calibration *calibration)
{
	size_t size = examples_weight_count(&run->examples);
	struct packed request;
	struct shard_call call = { .op = &score_held_out_op, .request = &request };
	struct bytes weights = { 0 };
	int ret;

	round_for_sending(run->fit.validation, size, WEIGHT_PRECISION);
	ret = delta_pack(&weights, run->fit.validation, NULL, size, run->err);
	request.bytes = bytes_slice(&weights);
	if (!ret)
		ret = session_call(run->session, &call, run->err);
	bytes_release(&weights);
	if (ret || !run->held_out)
		return ret;
	return calibration_search(calibration, &run->examples, run->held_out, measure_calibration,
				  run->session, run->err);
}

/*
 * Two sums of directions for each class: first those of the examples that are not held out, and
 * then those of the rest. Each goes as a length and a unit vector, so all are equally precise.
 */
struct directions {
	float *lengths;
	size_t count;
	struct slice units; /* packed */
};

static const struct struct_field directions_fields[] = {
	FIELD_FLOATS(struct directions, lengths, count),
	FIELD_BYTES(struct directions, units),
};

static int sum_directions(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct examples *examples = &shard->examples;
	size_t classes = examples->head.class_count, width = examples->feature_count;
	float *sums = pool_calloc(&shard->result_memory, 2 * classes * (width + 1), sizeof(*sums));
	struct directions *out = result;
	int ret = sums ? 0 : error_memory(err);

	for (int held_out = 0; !ret && held_out < 2; held_out++)
		ret = prototypes_add(sums + held_out * classes * width, examples,
				     examples_side(examples, held_out), 1, err);
	if (ret)
		return ret;
	out->count = 2 * classes;
	out->lengths = sums + out->count * width;
	for (size_t row = 0; row < out->count; row++) {
		out->lengths[row] = cpu_length(sums + row * width, width);
		for (size_t i = 0; i < width; i++)
			sums[row * width + i] /= out->lengths[row];
	}
	round_for_sending(sums, out->count * width, DIRECTION_PRECISION);
	ret = delta_pack(&shard->packed, sums, NULL, out->count * width, err);
	out->units = bytes_slice(&shard->packed);
	return ret;
}

const struct shard_op sum_directions_op = {
	.name = "sum_directions",
	.result = &(const struct struct_type)STRUCT_TYPE(struct directions, directions_fields),
	.run = sum_directions,
	.state = SHARD_SCORED,
};

static int take_directions(void *context, size_t shard, const void *value, struct error *err)
{
	const struct directions *result = value;
	const struct head *sums = context;
	size_t width = sums->feature_count;
	struct slice in = result->units;
	float *units;
	int ret;

	if (result->count != 2 * sums->class_count)
		return error_malformed(err, "the directions are cut short");
	units = malloc(result->count * width * sizeof(*units));
	if (!units)
		return error_memory(err);
	ret = delta_unpack(&in, units, NULL, result->count * width, err);
	for (size_t row = 0; !ret && row < result->count; row++) {
		float length = result->lengths[row], *unit = units + row * width;

		if (length >= 0 && length < 1e12f && cpu_length(unit, width) < 2)
			cpu_add_scaled(sums->prototypes + row * width, unit, length, width);
		else
			ret = error_malformed(err, "a direction has no sound length");
	}
	free(units);
	return ret;
}

/* Fill the new version's prototypes, and @rest's, which leave out the held-out examples. */
static int make_prototypes(struct training_run *run, struct head *rest)
{
	size_t size = rest->class_count * rest->feature_count;
	struct shard_call call = {
		.op = &sum_directions_op,
		.most = 12 * size,
		.take = take_directions,
		.context = rest,
	};
	struct head all = *rest;
	int ret = session_call(run->session, &call, run->err);

	all.prototypes = run->report->head_version.prototypes;
	cpu_add_scaled(all.prototypes, rest->prototypes, 1, size);
	cpu_add_scaled(all.prototypes, rest->prototypes + size, 1, size);
	prototypes_normalise(&all);
	prototypes_normalise(rest);
	round_for_sending(rest->prototypes, size, PROTOTYPE_PRECISION);
	return ret;
}

struct evaluate_request {
	struct calibration calibration;
	size_t lowest; /* how many likenesses to return */
	struct head serving; /* only its shape; it has no classes if no version serves */
	int64_t *places; /* as in struct serving_version */
	size_t place_count;
	struct slice arrays; /* packed: the prototypes, and any serving biases and weights */
};

struct evaluate_result {
	struct gate_counts counts;
	size_t compared; /* examples that have a likeness to a prototype */
	float *lowest; /* of those likenesses */
	size_t lowest_count;
};

static const struct struct_field evaluate_request_fields[] = {
	FIELD_FLOAT(struct evaluate_request, calibration.gain, -INFINITY, INFINITY),
	FIELD_FLOAT(struct evaluate_request, calibration.centre, -INFINITY, INFINITY),
	FIELD_COUNT(struct evaluate_request, lowest),
	FIELD_INT(struct evaluate_request, serving.class_count, 0, CLASS_LIMIT),
	FIELD_BOOL(struct evaluate_request, serving.independent),
	FIELD_ARRAY(struct evaluate_request, places, place_count),
	FIELD_BYTES(struct evaluate_request, arrays),
};

static const struct struct_field evaluate_result_fields[] = {
	FIELD_STRUCT(struct evaluate_result, counts, &gate_counts_type),
	FIELD_COUNT(struct evaluate_result, compared),
	FIELD_FLOATS(struct evaluate_result, lowest, lowest_count),
};

static int unpack_serving_version(struct serving_version *serving, struct shard *shard,
				  const struct evaluate_request *request, struct slice *in,
				  struct error *err)
{
	size_t classes = request->serving.class_count, width = shard->examples.feature_count;
	struct head *head = &serving->head;
	bool sound = request->place_count == shard->examples.head.class_count;
	int ret;

	for (size_t i = 0; i < request->place_count; i++)
		sound &= request->places[i] >= -1 && request->places[i] < (int64_t)classes;
	if (!sound)
		return error_malformed(err, "the serving version has no such class");
	serving->places = request->places;
	*head = request->serving;
	head->feature_count = width;
	head->bias = pool_calloc(&shard->result_memory, classes, sizeof(float));
	head->weights = pool_calloc(&shard->result_memory, classes * width, sizeof(float));
	if (!head->bias || !head->weights)
		return error_memory(err);
	ret = delta_unpack(in, head->bias, NULL, classes, err);
	if (ret)
		return ret;
	return delta_unpack(in, head->weights, NULL, classes * width, err);
}

static int evaluate(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct evaluate_request *in = request;
	const struct examples *examples = &shard->examples;
	size_t classes = examples->head.class_count, size = classes * examples->feature_count;
	size_t held_out = examples_held_out(examples);
	struct head head = {
		.feature_count = examples->feature_count,
		.class_count = classes,
		.prototypes = pool_calloc(&shard->result_memory, size + held_out, sizeof(float)),
	};
	struct serving_version serving = { 0 };
	struct evaluate_result *out = result;
	struct slice arrays = in->arrays;
	int ret;

	if (!head.prototypes)
		return error_memory(err);
	calibration_apply(shard->logits, held_out * classes, 1, in->calibration);
	ret = delta_unpack(&arrays, head.prototypes, NULL, size, err);
	if (!ret && in->serving.class_count)
		ret = unpack_serving_version(&serving, shard, in, &arrays, err);
	if (!ret)
		ret = gate_count(&out->counts, examples, shard->logits, &serving, err);
	gate_counts_lend(&out->counts, &shard->result_memory);
	if (ret)
		return ret;
	out->lowest = head.prototypes + size;
	ret = prototypes_compare(out->lowest, &out->compared, &head, examples, examples->folds[0],
				 shard->logits, err);
	out->lowest_count = MIN(out->compared, in->lowest);
	return ret;
}

const struct shard_op evaluate_op = {
	.name = "evaluate_held_out",
	.request = &(const struct struct_type)STRUCT_TYPE(struct evaluate_request,
							  evaluate_request_fields),
	.result = &(const struct struct_type)STRUCT_TYPE(struct evaluate_result,
							 evaluate_result_fields),
	.run = evaluate,
	.state = SHARD_SCORED,
	.next = SHARD_DELIVERED,
};

struct evaluation_sum {
	struct training_run *run;
	struct bytes lowest;
	size_t compared;
};

static int take_evaluation(void *context, size_t shard, const void *value, struct error *err)
{
	const struct evaluate_result *result = value;
	struct evaluation_sum *sum = context;

	if (result->compared > sum->run->shard_counts[shard])
		return error_malformed(err, "more examples are compared than there are");
	sum->compared += result->compared;
	bytes_add(&sum->lowest, result->lowest, result->lowest_count * sizeof(float));
	if (sum->lowest.failed)
		return error_memory(err);
	return gate_counts_add(&sum->run->report->counts, &result->counts, err);
}

/* Add up the shards' counts, and set the floor below which the new version abstains. */
static int count_in_place(struct training_run *run, const struct head *rest,
			  struct calibration calibration)
{
	size_t classes = rest->class_count, size = classes * rest->feature_count;
	const struct head *serving = &run->serving_version.head;
	struct evaluate_request request = {
		.calibration = calibration,
		.lowest = prototypes_floor_rank(run->held_out) + 1,
		.serving = *serving,
		.places = run->serving_version.places,
		.place_count = serving->class_count ? classes : 0,
	};
	struct evaluation_sum sum = { .run = run };
	struct shard_call call = {
		.op = &evaluate_op,
		.request = &request,
		.most = 128 * classes + request.lowest * sizeof(float),
		.take = take_evaluation,
		.context = &sum,
	};
	struct bytes arrays = { 0 };
	int ret = gate_counts_start(&run->report->counts, classes, run->err);

	if (!ret)
		ret = delta_pack(&arrays, rest->prototypes, NULL, size, run->err);
	if (!ret && serving->class_count)
		ret = delta_pack(&arrays, serving->bias, NULL, serving->class_count, run->err);
	if (!ret && serving->class_count)
		ret = delta_pack(&arrays, serving->weights, NULL,
				 serving->class_count * serving->feature_count, run->err);
	request.arrays = bytes_slice(&arrays);
	if (!ret)
		ret = session_call(run->session, &call, run->err);
	tally_finish(&run->report->counts.all);
	run->report->head_version.prototypes[size] = prototypes_floor(
		(float *)sum.lowest.data, sum.lowest.size / sizeof(float), sum.compared);
	bytes_release(&sum.lowest);
	bytes_release(&arrays);
	return ret;
}

static int evaluate_in_place(struct training_run *run)
{
	size_t classes = run->examples.head.class_count, width = run->examples.feature_count;
	struct calibration calibration = { .gain = 1 };
	struct head rest = {
		.feature_count = width,
		.class_count = classes,
		.prototypes = calloc(2 * classes * width, sizeof(float)),
	};
	int ret;

	if (!rest.prototypes)
		return error_memory(run->err);
	if (run->options->method == METHOD_STATISTICS)
		calibration = RIDGE_CALIBRATION;
	ret = calibrate(run, &calibration);
	if (!ret)
		ret = make_prototypes(run, &rest);
	if (!ret)
		ret = count_in_place(run, &rest, calibration);
	calibration_apply(run->fit.weights, classes, width + 1, calibration);
	calibration_apply(run->fit.validation, classes, width + 1, calibration);
	free(rest.prototypes);
	return ret;
}

int evaluate_held_out(struct training_run *run)
{
	const struct examples *examples = &run->examples;
	struct train_report *report = run->report;
	int ret;

	if (leaves_examples_in_place(run->options))
		return evaluate_in_place(run);
	run->held_out = examples_held_out(examples);
	ret = prototypes_fit(report->head_version.prototypes, examples, run->fit.logits, run->err);
	if (ret)
		return ret;
	return gate_count(&report->counts, examples, run->fit.logits, &run->serving_version,
			  run->err);
}
