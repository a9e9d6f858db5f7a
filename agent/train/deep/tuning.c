// SPDX-License-Identifier: MIT
/*
 * A deep training from start to end. Its trial is also its result: the first fold is never learned from,
 * since training once more with it would take as long again.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "label/deep/tail.h"
#include "train/deep/bottleneck.h"
#include "train/deep/checkpoint.h"
#include "train/deep/courier.h"
#include "train/deep/lot.h"
#include "train/deep/pantry.h"
#include "train/loss.h"
#include "train/transit.h"

#define OBSERVED_EXAMPLES ((size_t)256)

/* Unless the user has said how often: no oftener than this, and for at most a twentieth of the time. */
#define CHECKPOINT_SECONDS 60
#define CHECKPOINT_SPACING 20

/* A row of the fit has a class's weights and then its bias, and a stage has the biases last. */
static int move_head(struct drill *drill, bool gets)
{
	const struct examples *examples = &drill->schooling->examples;
	size_t size = schooling_size(drill->schooling), width = examples->feature_count;
	size_t classes = examples->head.class_count;
	float *rows = drill->schooling->fit.trial, *head = calloc(size, sizeof(*head));
	int ret;

	if (!head)
		return error_memory(drill->err);
	if (gets) {
		ret = drill_get(drill, 0, drill->size - size, head, size);
		for (size_t c = 0; c < classes; c++, rows += width + 1) {
			memcpy(rows, head + c * width, width * sizeof(*rows));
			rows[width] = head[classes * width + c];
		}
	} else {
		edition_set_weights(
			&(struct edition){ .stored.class_count = classes, .feature_count = width },
			head, rows);
		ret = drill_put(drill, 0, drill->size - size, head, size);
	}
	free(head);
	return ret;
}

static int take_observations(void *observations, size_t share, struct parcel *answer,
			     struct error *err)
{
	return answer->data.size ?
		observations_add_packed(observations, bytes_slice(&answer->data), err) :
		0;
}

/* The shares observe the model's own blocks, under the head that was just fitted. */
static int observe(struct drill *drill, struct observations *observations)
{
	struct question question = { .most = observations_packed_size(observations->shape),
				     take_observations,
				     .context = observations,
				     true };
	struct bytes lot = { 0 };
	const size_t *indices;
	int ret = drill_enrol(drill) ?:
		drill_add_post(drill, EVERY_SHARE, drill_settings(drill, STAGE_OBSERVES));

	ret = ret ?: move_head(drill, false);
	drill_leave_posts(drill);
	batches_get(&drill->batches, 0, &indices);
	lot_pack(&lot, &drill->schooling->examples, indices,
		 MIN(drill->batches.count, OBSERVED_EXAMPLES), 1);
	if (!ret) {
		question.fields = lot.failed ? NULL : json_pack("{ss}", "kind", "observe");
		question.data = bytes_slice(&lot);
		ret = schooling_ask(drill->schooling, question);
	}
	bytes_release(&lot);
	return ret;
}

static int refuse_unreadable(struct drill *drill)
{
	return error_set(
		drill->err, -ENODATA,
		"the taught photos cannot be read, and only the head can be trained without them");
}

static int fit_bottleneck(struct drill *drill)
{
	struct coding *coding = &drill->split.coding;
	struct observations observations;
	int ret = observations_init(&observations, coding->shape, drill->err);

	coding->kind = CODING_FP16;
	ret = ret ?: observe(drill, &observations);
	coding->kind = CODING_BOTTLENECK;
	if (!ret && !observations.count)
		ret = refuse_unreadable(drill);
	ret = ret ?:
		bottleneck_fit(coding, &observations, &drill->schooling->options->crew, drill->err);
	if (!ret)
		split_round(&drill->split);
	free(observations.sums);
	return ret;
}

/* While the classes stay, so does the bottleneck that serves, and with it every photo's record. */
static int reuse_bottleneck(struct drill *drill)
{
	const struct schooling *schooling = drill->schooling;
	const struct rival *rival = &schooling->rival;
	struct split split = { 0 };
	void *packed = NULL;
	size_t size = 0;
	bool usable = rival->places && !schooling->report->dropped_classes &&
		rival->stored.class_count == drill->syllabus.class_count &&
		!part_load(schooling->catalog, rival->stored.id, PART_TAIL, &packed, &size,
			   drill->err) &&
		!tail_unpack_split(&split, drill->split.model, &(struct slice){ packed, size },
				   drill->err) &&
		copy_design_equal(&split.copies, &drill->split.copies) &&
		split.block == drill->split.block && split.coding.kind == CODING_BOTTLENECK;

	if (usable)
		drill->split = split;
	else
		split_release(&split);
	free(packed);
	return usable;
}

static int begin(struct drill *drill)
{
	struct schooling *schooling = drill->schooling;
	struct examples *examples = &schooling->examples;
	int ret = fit_examples(&schooling->fit, examples, &schooling->sums,
			       &schooling->options->crew, drill->err);

	examples->fold_count = MIN(examples->fold_count, 1);
	ret = ret ?: batches_init(&drill->batches, examples, &drill->syllabus, drill->err);
	if (!ret && drill->recipe->coding == CODING_BOTTLENECK && !reuse_bottleneck(drill))
		ret = fit_bottleneck(drill);
	return ret;
}

/* The job may have lost a store since, or won one back; what was held out then is held out now. */
static int resume(struct drill *drill, const struct checkpoint *checkpoint)
{
	const struct checkpoint_header *header = &checkpoint->header;
	struct schooling *schooling = drill->schooling;
	struct examples *examples = &schooling->examples;
	struct fitted *fit = &schooling->fit;
	struct slice split = checkpoint->split;

	examples_hold_out(examples, checkpoint->held_out, header->held_out);
	if (examples->folds[0].end == examples->count)
		return error_set(drill->err, -ENODATA, "no example is left to learn from");
	drill->step = schooling->report->resumed = header->step;
	drill->syllabus.steps = header->steps;
	log_note("resuming from the checkpoint, after %s of %s steps", text_number(header->step),
		 text_number(header->steps));

	fit->weights = calloc(schooling_size(schooling), sizeof(float));
	fit->trial = calloc(schooling_size(schooling), sizeof(float));
	fit->logits =
		calloc(examples->folds[0].end * examples->head.class_count + 1, sizeof(float));
	if (!fit->weights || !fit->trial || !fit->logits)
		return error_memory(drill->err);
	return split_unpack(&drill->split, drill->split.model, &split, drill->err) ?:
		batches_init(&drill->batches, examples, &drill->syllabus, drill->err);
}

static int set_up(struct drill *drill, const struct placement *placement,
		  struct checkpoint_header *identity)
{
	struct checkpoint checkpoint = { 0 };
	int ret = checkpoint_identify(identity, drill) ?:
		checkpoint_find(&checkpoint, identity, drill);
	bool resumes = ret > 0;

	if (ret >= 0)
		ret = resumes ? resume(drill, &checkpoint) : begin(drill);
	ret = ret ?: drill_enrol(drill) ?: placement->start(drill);
	if (!ret)
		ret = resumes ? checkpoint_restore(&checkpoint, drill) : move_head(drill, false);
	checkpoint_release(&checkpoint);
	return ret;
}

static int take_steps(struct drill *drill, const struct placement *placement,
		      const struct checkpoint_header *identity)
{
	uint64_t every = drill->recipe->checkpoint_steps,
		 epoch = batches_per_epoch(&drill->batches);
	double start = clock_seconds(), due = start + CHECKPOINT_SECONDS, loss = 0, summed = 0;
	uint64_t steps = drill->syllabus.steps;
	int ret = 0;

	while (drill->step < steps && !(ret = placement->step(drill, &loss))) {
		double now = clock_seconds();

		summed++;
		if (++drill->step % epoch == 0 || drill->step == steps) {
			log_note("epoch %s of %s: the loss is %.4f, after %.0f s",
				 text_number(DIV_ROUND_UP(drill->step, epoch)),
				 text_number(DIV_ROUND_UP(steps, epoch)), loss / summed,
				 now - start);
			loss = summed = 0;
		}
		if (every ? drill->step % every : now < due)
			continue;
		ret = checkpoint_write(identity, drill);
		if (ret)
			break;
		due = clock_seconds() +
			MAX(CHECKPOINT_SECONDS, CHECKPOINT_SPACING * (clock_seconds() - now));
	}
	drill->schooling->report->steps = steps;
	drill->schooling->report->stepping_seconds = clock_seconds() - start;
	return ret;
}

/* A tensor at a time, since the tuner may have no room for all. */
static int pack_tail(struct drill *drill, struct bytes *out)
{
	const struct graph *graph = &drill->split.model->graph;
	int cursor = 0, ret = tail_pack_split(out, &drill->split, drill->err);
	const struct tensor *tensor;

	for (size_t at = 0;
	     !ret && (tensor = graph_next_parameter(graph, split_tail(&drill->split), &cursor));
	     at += tensor->count) {
		float *weights = malloc(tensor->count * sizeof(*weights));

		ret = weights ? drill_get(drill, 0, at, weights, tensor->count) :
				error_memory(drill->err);
		ret = ret ?: tail_pack_tensor(out, tensor, weights, drill->err);
		free(weights);
	}
	return ret;
}

static void end_steps(struct drill *drill)
{
	pantry_close(drill->pantry);
	courier_destroy(drill->courier);
	bytes_release(&drill->sum);
	drill_leave_posts(drill);
}

struct renewal {
	struct examples *examples;
	bool *renewed;
};

static int renew(void *context, size_t index, const half *features, struct error *err)
{
	struct renewal *renewal = context;

	renewal->renewed[index] = true;
	return examples_replace_features(renewal->examples, index, features, err);
}

/* The version is judged as it will serve: from the packed tail, and on each store's own records. */
static int renew_features(struct drill *drill, struct slice tail)
{
	struct examples *examples = &drill->schooling->examples;
	struct coding coding = { CODING_FP16, { 1, 1, (int)examples->feature_count } };
	struct renewal renewal = { examples, calloc(examples->count, sizeof(bool)) };
	size_t *indices = calloc(examples->count, sizeof(*indices));
	int ret = indices && renewal.renewed ? 0 : error_memory(drill->err);

	for (size_t i = 0; !ret && i < examples->count; i++)
		indices[i] = i;
	ret = ret ?:
		    drill_ask(drill, EVERY_SHARE, json_pack("{ss}", "kind", "tail"), tail, 0, NULL,
			      drill->err);
	ret = ret ?:
		    drill_fetch(drill, "features", &coding, indices, examples->count, renew, &renewal,
				drill->err);
	if (!ret)
		examples_keep_only(examples, renewal.renewed);
	drill->schooling->count = examples->count;
	free(renewal.renewed);
	free(indices);
	return ret ?: examples->count > examples->folds[0].end ? 0 : refuse_unreadable(drill);
}

static int calibrate(struct schooling *schooling)
{
	const struct examples *examples = &schooling->examples;
	size_t classes = examples->head.class_count;
	struct calibration calibration = { 1 };
	struct fitted *fit = &schooling->fit;
	int ret = loss_logits(fit->logits, examples, examples->folds[0], fit->trial,
			      &schooling->options->crew, schooling->err);

	if (!ret && examples->fold_count)
		ret = calibration_fit(&calibration, examples, fit->logits, schooling->err);
	calibration_apply(fit->trial, classes, examples_width(examples), calibration);
	calibration_apply(fit->logits, examples->folds[0].end * classes, 1, calibration);
	memcpy(fit->weights, fit->trial, schooling_size(schooling) * sizeof(float));
	return ret;
}

int tune_deeply(struct schooling *schooling)
{
	const struct train_options *options = schooling->options;
	const struct placement *placement =
		options->method == METHOD_GRADIENTS ? &copies_placement : &pipeline_placement;
	struct drill drill = { schooling, &options->recipe, &options->layout, schooling->err };
	struct edition *edition = &schooling->report->edition;
	struct examples *examples = &schooling->examples;
	struct checkpoint_header identity;
	int ret = 0;

	drill.split = split_make(options->site->labeller->model, options->layout.block,
				 options->recipe.coding);
	drill.split.copies = options->copies;
	drill.syllabus = recipe_syllabus(&options->recipe, examples->head.class_count,
					 examples->count - examples->folds[0].end);
	drill.syllabus.independent = examples->head.independent;
	drill.syllabus.seed = options->seed;
	if (!drill.split.block && !schooling->circle->own && options->method != METHOD_GRADIENTS)
		log_warning(
			"nothing is frozen before %s, so the taught photos' pixels go to the tuner",
			split_name(&drill.split));

	if (!drill.syllabus.learning_rate)
		ret = syllabus_choose_rate(&drill.syllabus, &drill.split.model->graph,
					   split_tail(&drill.split), drill.err);
	schooling->report->learning_rate = drill.syllabus.learning_rate;

	ret = ret				     ?:
		set_up(&drill, placement, &identity) ?:
						       take_steps(&drill, placement, &identity);
	ret = ret ?: move_head(&drill, true) ?: pack_tail(&drill, &edition->tail);
	end_steps(&drill);
	ret = ret ?: gate_hear_rival(examples, &schooling->rival, schooling->err);
	ret = ret ?: renew_features(&drill, bytes_slice(&edition->tail)) ?: calibrate(schooling);
	free(drill.batches.order);
	split_release(&drill.split);
	return ret;
}
