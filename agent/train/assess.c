// SPDX-License-Identifier: MIT
/* Calibrating and judging weights on held-out examples that stay with their shares. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"
#include "train/loss.h"
#include "train/prototypes.h"
#include "train/schooling.h"
#include "train/transit.h"

struct assessment {
	struct schooling *schooling;
	struct head
		head; /* its prototypes: of the examples that are not held out, then of those that are */
	struct bytes lowest; /* likenesses */
	size_t compared;
};

static int send_trial(struct schooling *schooling)
{
	struct bytes out = { 0 };
	int ret;

	transit_round(schooling->fit.trial, schooling_size(schooling), WEIGHT_PRECISION);
	ret = delta_pack(&out, schooling->fit.trial, NULL, schooling_size(schooling),
			 schooling->err);
	if (!ret)
		ret = schooling_ask(
			schooling,
			(struct question){ json_pack("{ss}", "kind", "trial"), bytes_slice(&out) });
	bytes_release(&out);
	return ret;
}

static int take_loss(void *context, size_t share, struct parcel *answer, struct error *err)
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
	struct schooling *schooling = context;
	double doubt = calibration_doubt(schooling->held_out, schooling->examples.taught);
	json_t *fields =
		json_pack("{ss sf sf sf}", "kind", "loss", "gain", (double)calibration->gain,
			  "centre", (double)calibration->centre, "doubt", doubt);
	struct weighted sum = { 0 };
	int ret = schooling_ask(schooling,
				(struct question){ fields, .take = take_loss, .context = &sum });

	calibration->loss = sum.loss / sum.weight;
	return ret;
}

static int take_directions(void *context, size_t share, struct parcel *answer, struct error *err)
{
	const struct head *head = context;

	return directions_add_packed(head->prototypes, 2 * head->class_count, head->feature_count,
				     (struct slice[]){ bytes_slice(&answer->data) }, err);
}

static int make_prototypes(struct assessment *assessment)
{
	struct schooling *schooling = assessment->schooling;
	struct head *rest = &assessment->head, all = *rest;
	size_t size = rest->class_count * rest->feature_count;
	int ret = schooling_ask(schooling,
				(struct question){ json_pack("{ss}", "kind", "directions"),
						   .most = 12 * size, take_directions,
						   .context = rest });

	all.prototypes = schooling->report->edition.prototypes;
	cpu_add_scaled(all.prototypes, rest->prototypes, 1, size);
	cpu_add_scaled(all.prototypes, rest->prototypes + size, 1, size);
	prototypes_normalise(&all);
	prototypes_normalise(rest);
	transit_round(rest->prototypes, size, PROTOTYPE_PRECISION);
	return ret;
}

static int take_judgement(void *context, size_t share, struct parcel *answer, struct error *err)
{
	struct assessment *assessment = context;
	struct schooling *schooling = assessment->schooling;
	struct slice in = bytes_slice(&answer->data);
	uint64_t compared;
	int ret = fields_unpack(answer->fields, err, "{sI}", "compared", &compared);

	ret = ret ?: tally_add_packed(&schooling->report->tally, &in, err);
	ret = ret ?: contest_add_packed(&schooling->contest, &in, err);
	if (ret)
		return ret;
	if (compared > schooling->share_counts[share] || in.size % sizeof(float) ||
	    !cpu_all_finite((const float *)in.data, in.size / sizeof(float)))
		return error_malformed(err, "a likeness is NaN or infinite");
	assessment->compared += compared;
	bytes_add(&assessment->lowest, in.data, in.size);
	return assessment->lowest.failed ? error_memory(err) : 0;
}

static int judge(struct assessment *assessment, struct calibration calibration)
{
	struct schooling *schooling = assessment->schooling;
	size_t classes = assessment->head.class_count,
	       size = classes * assessment->head.feature_count;
	size_t lowest = prototypes_floor_rank(schooling->held_out) + 1;
	struct question question = { .most = 128 * classes + lowest * sizeof(float),
				     take_judgement,
				     .context = assessment };
	struct error *err = schooling->err;
	struct bytes out = { 0 };
	int ret;

	ret = tally_start(&schooling->report->tally, classes, err) ?:
		contest_start(&schooling->contest, classes, err);
	ret = ret ?: rival_pack(&out, &schooling->rival, classes, err);
	ret = ret ?: delta_pack(&out, assessment->head.prototypes, NULL, size, err);
	if (!ret) {
		question.fields = json_pack("{ss sf sf si}", "kind", "judge", "gain",
					    (double)calibration.gain, "centre",
					    (double)calibration.centre, "lowest", (int)lowest);
		question.data = bytes_slice(&out);
		ret = schooling_ask(schooling, question);
	}
	bytes_release(&out);
	tally_finish(&schooling->report->tally);
	schooling->report->edition.prototypes[size] =
		prototypes_floor((float *)assessment->lowest.data,
				 assessment->lowest.size / sizeof(float), assessment->compared);
	return ret;
}

int assess_in_circle(struct schooling *schooling, struct calibration calibration)
{
	const struct examples *examples = &schooling->examples;
	size_t classes = examples->head.class_count, width = examples->feature_count;
	struct assessment assessment = { schooling, { width, classes } };
	int ret;

	assessment.head.prototypes = calloc(2 * classes * width, sizeof(float));
	ret = assessment.head.prototypes ? send_trial(schooling) : error_memory(schooling->err);
	if (!ret && schooling->held_out)
		ret = calibration_search(&calibration, examples->head.independent, measure,
					 schooling, schooling->err);
	ret = ret ?: make_prototypes(&assessment) ?: judge(&assessment, calibration);
	calibration_apply(schooling->fit.weights, classes, width + 1, calibration);
	calibration_apply(schooling->fit.trial, classes, width + 1, calibration);
	bytes_release(&assessment.lowest);
	head_release(&assessment.head);
	return ret;
}
