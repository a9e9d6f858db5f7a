// SPDX-License-Identifier: MIT
/* Calibrating and judging weights on held-out examples that stay with their shares. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"
#include "train/linear/loss.h"
#include "train/linear/prototypes.h"
#include "train/training_run.h"
#include "train/shard_codec.h"

struct assessment {
	struct training_run *training_run;
	struct head
		head; /* its prototypes: of the examples that are not held out, then of those that are */
	struct bytes lowest; /* likenesses */
	size_t compared;
};

static int send_trial(struct training_run *training_run)
{
	struct bytes out = { 0 };
	int ret;

	round_for_sending(training_run->fit.trial, training_run_size(training_run),
			  WEIGHT_PRECISION);
	ret = delta_pack(&out, training_run->fit.trial, NULL, training_run_size(training_run),
			 training_run->err);
	if (!ret)
		ret = training_run_ask(
			training_run,
			(struct question){ json_pack("{ss}", "kind", "trial"), bytes_slice(&out) });
	bytes_release(&out);
	return ret;
}

static int take_loss(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct weighted *sum = context, more;

	if (!slice_take((struct slice[]){ bytes_slice(&answer->data) }, &more, sizeof(more)) ||
	    !isfinite(more.loss + more.weight) || more.weight < 0)
		return error_malformed(err, "the loss is NaN or infinite");
	sum->loss += more.loss;
	sum->weight += more.weight;
	return 0;
}

static int measure(void *context, struct calibration *calibration, struct error *err)
{
	struct training_run *training_run = context;
	double doubt = calibration_doubt(training_run->held_out, training_run->examples.taught);
	json_t *fields =
		json_pack("{ss sf sf sf}", "kind", "loss", "gain", (double)calibration->gain,
			  "centre", (double)calibration->centre, "doubt", doubt);
	struct weighted sum = { 0 };
	int ret = training_run_ask(training_run,
				   (struct question){ fields, .take = take_loss, .context = &sum });

	calibration->loss = sum.loss / sum.weight;
	return ret;
}

static int take_directions(void *context, size_t shard, struct message *answer, struct error *err)
{
	const struct head *head = context;

	return directions_add_packed(head->prototypes, 2 * head->class_count, head->feature_count,
				     (struct slice[]){ bytes_slice(&answer->data) }, err);
}

static int make_prototypes(struct assessment *assessment)
{
	struct training_run *training_run = assessment->training_run;
	struct head *rest = &assessment->head, all = *rest;
	size_t size = rest->class_count * rest->feature_count;
	int ret = training_run_ask(training_run,
				   (struct question){ json_pack("{ss}", "kind", "directions"),
						      .most = 12 * size, take_directions,
						      .context = rest });

	all.prototypes = training_run->report->head_version.prototypes;
	cpu_add_scaled(all.prototypes, rest->prototypes, 1, size);
	cpu_add_scaled(all.prototypes, rest->prototypes + size, 1, size);
	prototypes_normalise(&all);
	prototypes_normalise(rest);
	round_for_sending(rest->prototypes, size, PROTOTYPE_PRECISION);
	return ret;
}

static int take_judgement(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct assessment *assessment = context;
	struct training_run *training_run = assessment->training_run;
	struct slice in = bytes_slice(&answer->data);
	uint64_t compared;
	int ret = fields_unpack(answer->fields, err, "{sI}", "compared", &compared);

	ret = ret ?: tally_add_packed(&training_run->report->tally, &in, err);
	ret = ret ?: contest_add_packed(&training_run->contest, &in, err);
	if (ret)
		return ret;
	if (compared > training_run->shard_counts[shard] || in.size % sizeof(float) ||
	    !cpu_all_finite((const float *)in.data, in.size / sizeof(float)))
		return error_malformed(err, "a likeness is NaN or infinite");
	assessment->compared += compared;
	bytes_add(&assessment->lowest, in.data, in.size);
	return assessment->lowest.failed ? error_memory(err) : 0;
}

static int judge(struct assessment *assessment, struct calibration calibration)
{
	struct training_run *training_run = assessment->training_run;
	size_t classes = assessment->head.class_count,
	       size = classes * assessment->head.feature_count;
	size_t lowest = prototypes_floor_rank(training_run->held_out) + 1;
	struct question question = { .most = 128 * classes + lowest * sizeof(float),
				     take_judgement,
				     .context = assessment };
	struct error *err = training_run->err;
	struct bytes out = { 0 };
	int ret;

	ret = tally_start(&training_run->report->tally, classes, err) ?:
		contest_start(&training_run->contest, classes, err);
	ret = ret ?: serving_version_pack(&out, &training_run->serving_version, classes, err);
	ret = ret ?: delta_pack(&out, assessment->head.prototypes, NULL, size, err);
	if (!ret) {
		question.fields = json_pack("{ss sf sf si}", "kind", "judge", "gain",
					    (double)calibration.gain, "centre",
					    (double)calibration.centre, "lowest", (int)lowest);
		question.data = bytes_slice(&out);
		ret = training_run_ask(training_run, question);
	}
	bytes_release(&out);
	tally_finish(&training_run->report->tally);
	training_run->report->head_version.prototypes[size] =
		prototypes_floor((float *)assessment->lowest.data,
				 assessment->lowest.size / sizeof(float), assessment->compared);
	return ret;
}

int assess_in_session(struct training_run *training_run, struct calibration calibration)
{
	const struct examples *examples = &training_run->examples;
	size_t classes = examples->head.class_count, width = examples->feature_count;
	struct assessment assessment = { training_run, { width, classes } };
	int ret;

	assessment.head.prototypes = calloc(2 * classes * width, sizeof(float));
	ret = assessment.head.prototypes ? send_trial(training_run) :
					   error_memory(training_run->err);
	if (!ret && training_run->held_out)
		ret = calibration_search(&calibration, examples->head.independent, measure,
					 training_run, training_run->err);
	ret = ret ?: make_prototypes(&assessment) ?: judge(&assessment, calibration);
	calibration_apply(training_run->fit.weights, classes, width + 1, calibration);
	calibration_apply(training_run->fit.trial, classes, width + 1, calibration);
	bytes_release(&assessment.lowest);
	head_release(&assessment.head);
	return ret;
}
