// SPDX-License-Identifier: MIT
/*
 * A deep training from start to end. Its trial is also its result: the first fold is never learned
 * from, since training once more with it would take as long again.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "infer/tuned_suffix.h"
#include "train/finetune/bottleneck.h"
#include "train/finetune/checkpoint.h"
#include "train/finetune/gradient_codec.h"
#include "train/finetune/minibatch.h"
#include "train/finetune/activation_cache.h"
#include "train/linear/loss.h"
#include "train/data/example_codec.h"

#define OBSERVED_EXAMPLES ((size_t)256)

/*
 * Unless the user has said how often: no oftener than this, and for at most a twentieth of the
 * time.
 */
#define CHECKPOINT_SECONDS 60
#define CHECKPOINT_SPACING 20

/* A row of the fit has a class's weights and then its bias, and a stage has the biases last. */
static int move_head(struct finetune_run *finetune_run, bool gets)
{
	const struct examples *examples = &finetune_run->training_run->examples;
	size_t size = training_run_size(finetune_run->training_run),
	       width = examples->feature_count;
	size_t classes = examples->head.class_count;
	float *rows = finetune_run->training_run->fit.trial, *head = calloc(size, sizeof(*head));
	int ret;

	if (!head)
		return error_memory(finetune_run->err);
	if (gets) {
		ret = finetune_run_get(finetune_run, 0, finetune_run->size - size, head, size);
		for (size_t c = 0; c < classes; c++, rows += width + 1) {
			memcpy(rows, head + c * width, width * sizeof(*rows));
			rows[width] = head[classes * width + c];
		}
	} else {
		head_version_set_weights(&(struct head_version){ .stored.class_count = classes,
								 .feature_count = width },
					 head, rows);
		ret = finetune_run_put(finetune_run, 0, finetune_run->size - size, head, size);
	}
	free(head);
	return ret;
}

static int take_observations(void *observations, size_t shard, struct message *answer,
			     struct error *err)
{
	return answer->data.size ?
		observations_add_packed(observations, bytes_slice(&answer->data), err) :
		0;
}

/* The shards observe the model's own blocks, under the head that was just fitted. */
static int observe(struct finetune_run *finetune_run, struct observations *observations)
{
	struct question question = { .most = observations_packed_size(observations->shape),
				     .take = take_observations,
				     .context = observations,
				     .in_any_order = true };
	struct bytes minibatch = { 0 };
	const size_t *indices;
	int ret = finetune_run_enrol(finetune_run);

	if (!ret)
		ret = finetune_run_add_post(finetune_run, EVERY_SHARD,
					    finetune_run_settings(finetune_run, STAGE_OBSERVES));
	if (!ret)
		ret = move_head(finetune_run, false);
	finetune_run_leave_posts(finetune_run);
	batches_get(&finetune_run->batches, 0, &indices);
	minibatch_pack(&minibatch, &finetune_run->training_run->examples, indices,
		       MIN(finetune_run->batches.count, OBSERVED_EXAMPLES), 1);
	if (!ret) {
		question.fields = minibatch.failed ? NULL : json_pack("{ss}", "kind", "observe");
		question.data = bytes_slice(&minibatch);
		ret = training_run_ask(finetune_run->training_run, question);
	}
	bytes_release(&minibatch);
	return ret;
}

static int refuse_unreadable(struct finetune_run *finetune_run)
{
	return error_set(
		finetune_run->err, -ENODATA,
		"the taught photos cannot be read, and only the head can be trained without them");
}

static int fit_bottleneck(struct finetune_run *finetune_run)
{
	struct coding *coding = &finetune_run->split.coding;
	struct observations observations;
	int ret = observations_init(&observations, coding->shape, finetune_run->err);

	coding->kind = CODING_FP16;
	if (!ret)
		ret = observe(finetune_run, &observations);
	coding->kind = CODING_BOTTLENECK;
	if (!ret && !observations.count)
		ret = refuse_unreadable(finetune_run);
	if (!ret)
		ret = bottleneck_fit(coding, &observations,
				     &finetune_run->training_run->options->pool, finetune_run->err);
	if (!ret)
		split_round(&finetune_run->split);
	free(observations.sums);
	return ret;
}

/* While the classes stay, so does the bottleneck that serves, and with it every photo's record. */
static int reuse_bottleneck(struct finetune_run *finetune_run)
{
	const struct training_run *training_run = finetune_run->training_run;
	const struct serving_version *serving_version = &training_run->serving_version;
	struct split split = { 0 };
	void *packed = NULL;
	size_t size = 0;
	bool usable = serving_version->places && !training_run->report->dropped_classes &&
		serving_version->stored.class_count == finetune_run->hyperparameters.class_count &&
		!part_load(training_run->catalog, serving_version->stored.id, PART_SUFFIX, &packed,
			   &size, finetune_run->err) &&
		!suffix_unpack_split(&split, finetune_run->split.model,
				     &(struct slice){ .data = packed, .size = size },
				     finetune_run->err) &&
		copy_design_equal(&split.copies, &finetune_run->split.copies) &&
		split.block == finetune_run->split.block && split.coding.kind == CODING_BOTTLENECK;

	if (usable)
		finetune_run->split = split;
	else
		split_release(&split);
	free(packed);
	return usable;
}

static int begin(struct finetune_run *finetune_run)
{
	struct training_run *training_run = finetune_run->training_run;
	struct examples *examples = &training_run->examples;
	int ret = fit_examples(&training_run->fit, examples, &training_run->sums,
			       &training_run->options->pool, finetune_run->err);

	examples->fold_count = MIN(examples->fold_count, 1);
	if (!ret)
		ret = batches_init(&finetune_run->batches, examples, &finetune_run->hyperparameters,
				   finetune_run->err);
	if (!ret && finetune_run->recipe->coding == CODING_BOTTLENECK &&
	    !reuse_bottleneck(finetune_run))
		ret = fit_bottleneck(finetune_run);
	return ret;
}

/* The job may have lost a store since, or won one back; what was held out then is held out now. */
static int resume(struct finetune_run *finetune_run, const struct checkpoint *checkpoint)
{
	const struct checkpoint_header *header = &checkpoint->header;
	struct training_run *training_run = finetune_run->training_run;
	struct examples *examples = &training_run->examples;
	struct fitted *fit = &training_run->fit;
	struct slice split = checkpoint->split;
	int ret;

	examples_hold_out(examples, checkpoint->held_out, header->held_out);
	if (examples->folds[0].end == examples->count)
		return error_set(finetune_run->err, -ENODATA, "no example is left to learn from");
	finetune_run->step = training_run->report->resumed = header->step;
	finetune_run->hyperparameters.steps = header->steps;
	log_note("resuming from the checkpoint, after %s of %s steps", text_number(header->step),
		 text_number(header->steps));

	fit->weights = calloc(training_run_size(training_run), sizeof(float));
	fit->trial = calloc(training_run_size(training_run), sizeof(float));
	fit->logits =
		calloc(examples->folds[0].end * examples->head.class_count + 1, sizeof(float));
	if (!fit->weights || !fit->trial || !fit->logits)
		return error_memory(finetune_run->err);
	ret = split_unpack(&finetune_run->split, finetune_run->split.model, &split,
			   finetune_run->err);
	if (ret)
		return ret;
	return batches_init(&finetune_run->batches, examples, &finetune_run->hyperparameters,
			    finetune_run->err);
}

static int set_up(struct finetune_run *finetune_run, const struct placement *placement,
		  struct checkpoint_header *identity)
{
	struct checkpoint checkpoint = { 0 };
	int ret = checkpoint_identify(identity, finetune_run);
	bool resumes = ret > 0;

	if (!ret)
		ret = checkpoint_find(&checkpoint, identity, finetune_run);
	if (ret >= 0)
		ret = resumes ? resume(finetune_run, &checkpoint) : begin(finetune_run);
	if (!ret)
		ret = finetune_run_enrol(finetune_run);
	if (!ret)
		ret = placement->start(finetune_run);
	if (!ret)
		ret = resumes ? checkpoint_restore(&checkpoint, finetune_run) :
				move_head(finetune_run, false);
	checkpoint_release(&checkpoint);
	return ret;
}

static int take_steps(struct finetune_run *finetune_run, const struct placement *placement,
		      const struct checkpoint_header *identity)
{
	uint64_t every = finetune_run->recipe->checkpoint_steps,
		 epoch = batches_per_epoch(&finetune_run->batches);
	double start = clock_seconds(), due = start + CHECKPOINT_SECONDS, loss = 0, summed = 0;
	uint64_t steps = finetune_run->hyperparameters.steps;
	int ret = 0;

	while (finetune_run->step < steps && !(ret = placement->step(finetune_run, &loss))) {
		double now = clock_seconds();

		summed++;
		if (++finetune_run->step % epoch == 0 || finetune_run->step == steps) {
			log_note("epoch %s of %s: the loss is %.4f, after %.0f s",
				 text_number(DIV_ROUND_UP(finetune_run->step, epoch)),
				 text_number(DIV_ROUND_UP(steps, epoch)), loss / summed,
				 now - start);
			loss = summed = 0;
		}
		if (every ? finetune_run->step % every : now < due)
			continue;
		ret = checkpoint_write(identity, finetune_run);
		if (ret)
			break;
		due = clock_seconds() +
			MAX(CHECKPOINT_SECONDS, CHECKPOINT_SPACING * (clock_seconds() - now));
	}
	finetune_run->training_run->report->steps = steps;
	finetune_run->training_run->report->stepping_seconds = clock_seconds() - start;
	return ret;
}

/* A tensor at a time, since the tuner may have no room for all. */
static int pack_suffix(struct finetune_run *finetune_run, struct bytes *out)
{
	const struct graph *graph = &finetune_run->split.model->graph;
	int cursor = 0, ret = suffix_pack_split(out, &finetune_run->split, finetune_run->err);
	const struct tensor *tensor;

	for (size_t at = 0; !ret &&
	     (tensor = graph_next_parameter(graph, split_suffix(&finetune_run->split), &cursor));
	     at += tensor->count) {
		float *weights = malloc(tensor->count * sizeof(*weights));

		ret = weights ? finetune_run_get(finetune_run, 0, at, weights, tensor->count) :
				error_memory(finetune_run->err);
		if (!ret)
			ret = suffix_pack_tensor(out, tensor, weights, finetune_run->err);
		free(weights);
	}
	return ret;
}

static void end_steps(struct finetune_run *finetune_run)
{
	activation_cache_close(finetune_run->activation_cache);
	gradient_codec_destroy(finetune_run->gradient_codec);
	bytes_release(&finetune_run->sum);
	finetune_run_leave_posts(finetune_run);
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

/*
 * The version is judged as it will serve: from the packed tuned suffix, and on each store's own
 * records.
 */
static int renew_features(struct finetune_run *finetune_run, struct slice suffix)
{
	struct examples *examples = &finetune_run->training_run->examples;
	struct coding coding = {
		.kind = CODING_FP16,
		.shape = { .height = 1, .width = 1, .channels = (int)examples->feature_count }
	};
	struct renewal renewal = { .examples = examples,
				   .renewed = calloc(examples->count, sizeof(bool)) };
	size_t *indices = calloc(examples->count, sizeof(*indices));
	int ret = indices && renewal.renewed ? 0 : error_memory(finetune_run->err);

	for (size_t i = 0; !ret && i < examples->count; i++)
		indices[i] = i;
	if (!ret)
		ret = finetune_run_ask(finetune_run, EVERY_SHARD, json_pack("{ss}", "kind", "tail"),
				       suffix, 0, NULL, finetune_run->err);
	if (!ret)
		ret = finetune_run_fetch(finetune_run, "features", &coding, indices,
					 examples->count, renew, &renewal, finetune_run->err);
	if (!ret)
		examples_keep_only(examples, renewal.renewed);
	finetune_run->training_run->count = examples->count;
	free(renewal.renewed);
	free(indices);
	if (ret)
		return ret;
	return examples->count > examples->folds[0].end ? 0 : refuse_unreadable(finetune_run);
}

static int calibrate(struct training_run *training_run)
{
	const struct examples *examples = &training_run->examples;
	size_t classes = examples->head.class_count;
	struct calibration calibration = { .gain = 1 };
	struct fitted *fit = &training_run->fit;
	int ret = loss_logits(fit->logits, examples, examples->folds[0], fit->trial,
			      &training_run->options->pool, training_run->err);

	if (!ret && examples->fold_count)
		ret = calibration_fit(&calibration, examples, fit->logits, training_run->err);
	calibration_apply(fit->trial, classes, examples_width(examples), calibration);
	calibration_apply(fit->logits, examples->folds[0].end * classes, 1, calibration);
	memcpy(fit->weights, fit->trial, training_run_size(training_run) * sizeof(float));
	return ret;
}

int tune_deeply(struct training_run *training_run)
{
	const struct train_options *options = training_run->options;
	const struct placement *placement =
		options->method == METHOD_GRADIENTS ? &copies_placement : &pipeline_placement;
	struct finetune_run finetune_run = { .training_run = training_run,
					     .recipe = &options->recipe,
					     .layout = &options->layout,
					     .err = training_run->err };
	struct head_version *head_version = &training_run->report->head_version;
	struct examples *examples = &training_run->examples;
	struct checkpoint_header identity;
	int ret = 0;

	finetune_run.split = split_make(options->ctx->labeller->model, options->layout.block,
					options->recipe.coding);
	finetune_run.split.copies = options->copies;
	finetune_run.hyperparameters =
		recipe_hyperparameters(&options->recipe, examples->head.class_count,
				       examples->count - examples->folds[0].end);
	finetune_run.hyperparameters.independent = examples->head.independent;
	finetune_run.hyperparameters.seed = options->seed;
	if (!finetune_run.split.block && !training_run->session->local &&
	    options->method != METHOD_GRADIENTS)
		log_warning(
			"nothing is frozen before %s, so the taught photos' pixels go to the tuner",
			split_name(&finetune_run.split));

	if (!finetune_run.hyperparameters.learning_rate)
		ret = hyperparameters_choose_rate(
			&finetune_run.hyperparameters, &finetune_run.split.model->graph,
			split_suffix(&finetune_run.split), finetune_run.err);
	training_run->report->learning_rate = finetune_run.hyperparameters.learning_rate;

	if (!ret)
		ret = set_up(&finetune_run, placement, &identity);
	if (!ret)
		ret = take_steps(&finetune_run, placement, &identity);
	if (!ret)
		ret = move_head(&finetune_run, true);
	if (!ret)
		ret = pack_suffix(&finetune_run, &head_version->suffix);
	end_steps(&finetune_run);
	if (!ret)
		ret = gate_record_serving_labels(examples, &training_run->serving_version,
						 training_run->err);
	if (!ret)
		ret = renew_features(&finetune_run, bytes_slice(&head_version->suffix));
	if (!ret)
		ret = calibrate(training_run);
	free(finetune_run.batches.order);
	split_release(&finetune_run.split);
	return ret;
}
