// SPDX-License-Identifier: MIT
/* The steps of a fine-tuning that are the same in every placement. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "catalog/head_versions.h"
#include "infer/tuned_suffix.h"
#include "train/finetune/activation_cache.h"
#include "train/finetune/bottleneck.h"
#include "train/finetune/checkpoint.h"
#include "train/linear/calibration.h"
#include "train/linear/loss.h"

#define OBSERVED_EXAMPLES ((size_t)256)

/* By default checkpoints are this far apart at least, and take at most a twentieth of the time. */
#define CHECKPOINT_SECONDS 60
#define CHECKPOINT_SPACING 20

#define error_unreadable(err)  \
	error_set(             \
		err, -ENODATA, \
		"the taught photos cannot be read, and only the head can be trained without them")

static const struct placement *const placements[METHOD_COUNT] = {
	[METHOD_FEATURES] = &pipeline_placement,
	[METHOD_GRADIENTS] = &data_parallel_placement,
	[METHOD_PIPELINE] = &pipeline_placement,
};

/*
 * Copy the head between the fit and the last stage. A row of the fit has a class's weights and then
 * its bias, while a stage has all the biases last.
 */
static int copy_head(struct finetune_run *run, bool to_fit, struct error *err)
{
	const struct examples *examples = run->examples;
	size_t size = examples_weight_count(examples), width = examples->feature_count;
	float *rows = run->fit->validation, *head = calloc(size, sizeof(*head));
	int ret = 0;

	if (!head)
		return error_memory(err);
	if (to_fit)
		ret = finetune_run_copy(run, &stage_read_op, 0, run->size - size, head, size, err);
	for (size_t i = 0; i < size; i++) {
		size_t class = i / (width + 1), column = i % (width + 1);
		size_t at = column < width ? class * width + column :
					     examples->head.class_count * width + class;

		if (to_fit)
			rows[i] = head[at];
		else
			head[at] = rows[i];
	}
	if (!to_fit)
		ret = finetune_run_copy(run, &stage_write_op, 0, run->size - size, head, size, err);
	free(head);
	return ret;
}

static int start_shards(struct finetune_run *run, struct error *err)
{
	struct finetune_start request = { .hyperparameters = run->hyperparameters,
					  .memory = run->options->recipe.memory };
	struct bytes split = { 0 };
	int ret = split_pack(&split, &run->split, err);

	request.split = bytes_slice(&split);
	if (!ret)
		ret = finetune_run_call(run, EVERY_SHARD, &finetune_start_op, &request, NULL, err);
	bytes_release(&split);
	return ret;
}

static int take_observations(void *context, size_t shard, const void *value, struct error *err)
{
	const struct packed_observations *packed = value;

	if (!packed->count)
		return 0;
	return observations_add_packed(context, packed->sums, packed->count, err);
}

/* The shards observe the model's own blocks, under the head that was just fitted. */
static int fit_bottleneck(struct finetune_run *run, struct error *err)
{
	struct coding *coding = &run->split.coding;
	struct observations observations;
	struct minibatch minibatch;
	const size_t *indices;
	struct shard_call call = {
		.op = &observe_op,
		.request = &minibatch,
		.most = observations_packed_size(coding->shape),
		.take = take_observations,
		.context = &observations,
		.in_any_order = true,
	};
	int ret = observations_init(&observations, coding->shape, err);

	if (ret)
		return ret;
	coding->kind = CODING_FP16;
	ret = start_shards(run, err);
	coding->kind = CODING_BOTTLENECK;
	if (ret)
		goto out;
	ret = finetune_run_add_stage(run, EVERY_SHARD, finetune_run_settings(run, STAGE_OBSERVER),
				     err);
	if (ret)
		goto out;
	ret = copy_head(run, false, err);
	if (ret)
		goto out;

	/* The first epoch's order goes on past its first batch. */
	batches_get(&run->batches, 0, &indices);
	minibatch = batches_describe(&run->batches, indices,
				     MIN(run->batches.count, OBSERVED_EXAMPLES), 1);
	ret = session_call(run->session, &call, err);
	if (!ret && !observations.count)
		ret = error_unreadable(err);
	if (ret)
		goto out;
	ret = bottleneck_fit(coding, &observations, &run->options->pool, err);
	if (!ret)
		split_round(&run->split);
out:
	finetune_run_drop_stages(run);
	free(observations.sums);
	return ret;
}

/* While the classes stay the same, the serving bottleneck is kept, and so are cached records. */
static bool reuse_bottleneck(struct finetune_run *run)
{
	const struct serving_version *serving = run->serving;
	struct split split = { 0 };
	struct slice in = { 0 };
	struct error ignored;
	void *packed = NULL;
	bool usable;

	if (!serving->places || serving->dropped_classes ||
	    serving->stored.class_count != run->hyperparameters.class_count)
		return false;
	usable = !part_load(run->catalog, serving->stored.id, PART_SUFFIX, &packed, &in.size,
			    &ignored);
	in.data = packed;
	usable = usable && !suffix_unpack_split(&split, run->split.model, &in, &ignored) &&
		copy_design_equal(&split.copies, &run->split.copies) &&
		split.block == run->split.block && split.coding.kind == CODING_BOTTLENECK;
	if (usable)
		run->split = split;
	else
		split_release(&split);
	free(packed);
	return usable;
}

/* Fit the head alone, as a warm start. */
static int start_afresh(struct finetune_run *run, struct error *err)
{
	int ret = fit_examples(run->fit, run->examples, run->sums, &run->options->pool, err);

	if (ret)
		return ret;
	run->examples->fold_count = MIN(run->examples->fold_count, 1);
	ret = batches_init(&run->batches, run->examples, &run->hyperparameters, &run->memory, err);
	if (ret || run->options->recipe.coding != CODING_BOTTLENECK || reuse_bottleneck(run))
		return ret;
	return fit_bottleneck(run, err);
}

/* The job may have lost a store since, or won one back. What was held out then is held out now. */
static int resume(struct finetune_run *run, const struct checkpoint *checkpoint, struct error *err)
{
	const struct checkpoint_header *header = &checkpoint->header;
	struct examples *examples = run->examples;
	struct slice split = checkpoint->split;
	struct fitted *fit = run->fit;
	int ret;

	examples_hold_out(examples, checkpoint->held_out, header->held_out);
	if (examples->folds[0].end == examples->count)
		return error_set(err, -ENODATA, "no example is left to learn from");
	run->step = run->report->resumed_steps = header->step;
	run->hyperparameters.steps = header->steps;
	log_note("resuming from the checkpoint, after %s of %s steps", text_number(header->step),
		 text_number(header->steps));

	fit->logits =
		calloc(examples->folds[0].end * examples->head.class_count + 1, sizeof(float));
	if (!fit->logits)
		return error_memory(err);
	ret = split_unpack(&run->split, run->split.model, &split, err);
	if (ret)
		return ret;
	return batches_init(&run->batches, examples, &run->hyperparameters, &run->memory, err);
}

/* Make the stages, and give them their first weights: a checkpoint's, if one matches. */
static int set_up(struct finetune_run *run, const struct checkpoint_header *identity,
		  struct error *err)
{
	struct checkpoint checkpoint = { 0 };
	int found = checkpoint_find(&checkpoint, identity, run, err), ret;

	if (found < 0)
		return found;
	ret = found ? resume(run, &checkpoint, err) : start_afresh(run, err);
	if (ret)
		goto out;
	ret = start_shards(run, err);
	if (ret)
		goto out;
	ret = placements[run->options->method]->start(run, err);
	if (ret)
		goto out;
	if (!found)
		ret = copy_head(run, false, err);
	for (int i = 0; found && !ret && i < (int)identity->array_count; i++)
		ret = finetune_run_copy(run, &stage_write_op, i, 0,
					(float *)checkpoint.arrays + i * run->size, run->size, err);
out:
	checkpoint_release(&checkpoint);
	return ret;
}

static int take_steps(struct finetune_run *run, const struct checkpoint_header *identity,
		      struct error *err)
{
	uint64_t every = run->options->recipe.checkpoint_steps, steps = run->hyperparameters.steps;
	double start = clock_seconds(), due = start + CHECKPOINT_SECONDS, loss = 0, summed = 0;
	uint64_t epoch = batches_per_epoch(&run->batches);

	while (run->step < steps) {
		const size_t *indices;
		size_t count = batches_get(&run->batches, run->step, &indices);
		int ret = placements[run->options->method]->step(run, indices, count, &loss, err);
		double now = clock_seconds();

		if (ret)
			return ret;
		summed++;
		if (++run->step % epoch == 0 || run->step == steps) {
			log_note("epoch %s of %s: the loss is %.4f, after %.0f s",
				 text_number(DIV_ROUND_UP(run->step, epoch)),
				 text_number(DIV_ROUND_UP(steps, epoch)), loss / summed,
				 now - start);
			loss = summed = 0;
		}
		if (every ? run->step % every : now < due)
			continue;
		ret = checkpoint_write(identity, run, err);
		if (ret)
			return ret;
		due = clock_seconds() +
			MAX(CHECKPOINT_SECONDS, CHECKPOINT_SPACING * (clock_seconds() - now));
	}
	run->report->steps = steps;
	run->report->stepping_seconds = clock_seconds() - start;
	return 0;
}

/* A tensor at a time, since the solver may have no room for all. */
static int pack_suffix(struct finetune_run *run, struct error *err)
{
	const struct graph *graph = &run->split.model->graph;
	int cursor = 0, ret = suffix_pack_split(run->suffix, &run->split, err);
	const struct tensor *tensor;
	size_t at = 0;

	while (!ret && (tensor = graph_next_parameter(graph, split_suffix(&run->split), &cursor))) {
		float *weights = malloc(tensor->count * sizeof(*weights));

		if (!weights)
			return error_memory(err);
		ret = finetune_run_copy(run, &stage_read_op, 0, at, weights, tensor->count, err);
		if (!ret)
			ret = suffix_pack_tensor(run->suffix, tensor, weights, err);
		free(weights);
		at += tensor->count;
	}
	return ret;
}

/* Everything that needs the stages, which are gone afterwards. */
static int train_stages(struct finetune_run *run, struct error *err)
{
	struct checkpoint_header identity;
	int ret = checkpoint_identify(&identity, run, err);

	if (ret)
		return ret;
	ret = set_up(run, &identity, err);
	if (ret)
		goto out;
	ret = take_steps(run, &identity, err);
	if (ret)
		goto out;
	ret = copy_head(run, true, err);
	if (!ret)
		ret = pack_suffix(run, err);
out:
	activation_cache_close(run->activation_cache);
	bytes_release(&run->last_sum);
	finetune_run_drop_stages(run);
	return ret;
}

static int keep_features(void *context, size_t index, const half *features, struct error *err)
{
	struct examples *examples = context;

	examples->items[index].transfer = TRANSFER_DONE;
	return examples_replace_features(examples, index, features, err);
}

/* The version is judged as it will serve: from the packed suffix, on each store's own records. */
static int replace_features(struct finetune_run *run, struct error *err)
{
	struct examples *examples = run->examples;
	struct coding coding = features_coding(examples->feature_count);
	struct packed suffix = { .bytes = bytes_slice(run->suffix) };
	struct record_fetch fetch = { .coding = &coding,
				      .keep = keep_features,
				      .context = examples };
	size_t *indices = pool_calloc(&run->memory, examples->count, sizeof(*indices));
	int ret;

	if (!indices)
		return error_memory(err);
	for (size_t i = 0; i < examples->count; i++)
		indices[i] = i;
	ret = gate_record_serving_labels(examples, run->serving, err);
	if (!ret)
		ret = finetune_run_call(run, EVERY_SHARD, &load_suffix_op, &suffix, NULL, err);
	if (!ret)
		ret = finetune_run_fetch(run, &fetch, indices, examples->count, err);
	if (ret)
		return ret;
	examples_end_transfer(examples, examples->count);
	return examples->count > examples->folds[0].end ? 0 : error_unreadable(err);
}

static int calibrate(const struct finetune_run *run, struct error *err)
{
	const struct examples *examples = run->examples;
	size_t classes = examples->head.class_count;
	struct calibration calibration = { .gain = 1 };
	struct fitted *fit = run->fit;
	int ret = loss_logits(fit->logits, examples, examples->folds[0], fit->validation,
			      &run->options->pool, err);

	if (!ret && examples->fold_count)
		ret = calibration_fit(&calibration, examples, fit->logits, err);
	calibration_apply(fit->validation, classes, examples_width(examples), calibration);
	calibration_apply(fit->logits, examples->folds[0].end * classes, 1, calibration);
	memcpy(fit->weights, fit->validation, examples_weight_count(examples) * sizeof(float));
	return ret;
}

int finetune(struct finetune_run *run, struct error *err)
{
	const struct train_options *options = run->options;
	const struct model *model = options->ctx->labeller->model;
	const struct examples *examples = run->examples;
	int ret = 0;

	run->solver.state = SHARD_DELIVERED;
	run->split = split_make(model, options->layout.block, options->recipe.coding);
	run->split.copies = options->copies;
	run->hyperparameters = recipe_hyperparameters(&options->recipe, examples->head.class_count,
						      examples->count - examples->folds[0].end);
	run->hyperparameters.independent = examples->head.independent;
	run->hyperparameters.seed = options->seed;
	if (!run->split.block && !run->session->local && options->method != METHOD_GRADIENTS)
		log_warning(
			"nothing is frozen before %s, so the taught photos' pixels go to the tuner",
			split_name(&run->split));
	if (!run->hyperparameters.learning_rate)
		ret = hyperparameters_choose_rate(&run->hyperparameters, &model->graph,
						  split_suffix(&run->split), err);
	run->report->learning_rate = run->hyperparameters.learning_rate;

	if (!ret)
		ret = train_stages(run, err);
	if (!ret)
		ret = replace_features(run, err);
	if (!ret)
		ret = calibrate(run, err);
	pool_release(&run->memory);
	split_release(&run->split);
	return ret;
}
