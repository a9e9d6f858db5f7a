// SPDX-License-Identifier: MIT
#include "train/train.h"

#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "kernels/cpu/vector.h"
#include "train/data/coverage.h"
#include "train/finetune/finetune_run.h"
#include "train/linear/sgd_coordinator.h"
#include "train/tags/tags.h"
#include "train/training_run.h"

int train_check_method(enum method method, const struct recipe *recipe, struct error *err)
{
	if (method == METHOD_PIPELINE && !recipe->split)
		return error_set(err, -EINVAL,
				 "a head alone has no stages: pipeline needs --split");
	if (recipe->split && (method == METHOD_STATISTICS || method == METHOD_CENTRAL))
		return error_set(err, -EINVAL,
				 "%s trains only the head: with --split, the methods are features, "
				 "gradients and pipeline",
				 method_name(method));
	return 0;
}

static int check_examples(const struct training_run *run)
{
	const struct examples *examples = &run->examples;
	size_t awaited = examples->lacking - examples->absent;

	if (awaited && (!run->count || (run->options->patient && 9 * awaited > examples->taught)))
		return error_set(
			run->err, -EAGAIN,
			"%s taught photos have no features from %s yet: run 'ndpipe label' on "
			"them, after 'ndpipe check' if they were labelled before",
			text_number(awaited), run->backbone->model);
	if (!run->count && examples->absent)
		return error_set(
			run->err, -ENODATA,
			"the head '%s' has no examples with features from %.300s: its photos "
			"are deleted, excluded or outside the libraries",
			run->options->head, run->backbone->model);
	if (!run->count)
		return error_set(run->err, -ENODATA,
				 "the head '%s' has no examples: give it some with 'ndpipe teach'",
				 run->options->head);
	return 0;
}

static int check_classes(const struct training_run *run)
{
	if (run->options->force)
		return 0;
	return coverage_check(&run->expected, &run->examples, run->backbone->model, run->err);
}

/* With force nothing is compared, so a damaged version is no obstacle. */
static int load_serving_version(struct training_run *run)
{
	int ret;

	if (run->options->force)
		return 0;
	ret = catalog_begin_read(run->catalog, run->err);
	if (!ret)
		ret = serving_version_load(&run->serving_version, run->catalog, run->backbone,
					   run->options->head, run->err);
	return catalog_end(run->catalog, ret, run->err);
}

/* Afterwards the classes are final, and the new version has room for its arrays. */
static int prepare_examples(struct training_run *run)
{
	struct head_version *head_version = &run->report->head_version;
	struct serving_version *serving = &run->serving_version;
	const struct stored_head *head = &run->examples.head;
	int ret = survey_examples(run);

	if (!ret)
		ret = check_examples(run);
	if (!ret && !run->learns_tags && !leaves_examples_in_place(run->options)) {
		ret = gather_examples(run);
		if (!ret)
			ret = check_examples(run);
	}
	if (!ret)
		ret = check_classes(run);
	if (!ret && serving->stored.version)
		ret = serving_version_match(serving, head, run->err);
	if (ret)
		return ret;
	run->report->dropped_classes = serving->dropped_classes;

	head_version->feature_count = run->examples.feature_count;
	head_version->stored.class_count = head->class_count;
	ret = head_version_allocate(head_version, true, run->err);
	head_version->stored.class_count = 0; /* until it has their names */
	return ret;
}

static int solve_by_finetuning(struct training_run *run)
{
	const struct train_options *options = run->options;
	struct train_report *report = run->report;
	struct finetune_run finetuning = {
		.session = run->session,
		.catalog = run->catalog,
		.backbone = run->backbone,
		.options = options,
		.serving = &run->serving_version,
		.examples = &run->examples,
		.sums = &run->sums,
		.fit = &run->fit,
		.suffix = &report->head_version.suffix,
		.report = &report->finetune,
	};
	int ret = finetune(&finetuning, run->err);

	if (ret)
		return ret;
	report->blocks = options->ctx->labeller->model->graph.blocks;
	report->layout = options->layout;
	report->coding = options->recipe.coding;
	report->steps = report->finetune.steps;
	report->payload = report->finetune.gradient_bytes;

	/* Only now is it known which photos could be read. */
	run->count = run->examples.count;
	return check_classes(run);
}

static int solve_by_gradients(struct training_run *run)
{
	struct sgd_settings settings = {
		.class_count = run->examples.head.class_count,
		.feature_count = run->examples.feature_count,
		.independent = run->examples.head.independent,
		.examples = run->count,
		.held_out = run->held_out,
		.compression = run->options->compression,
		.seed = run->options->seed,
	};
	struct sgd_forecast forecast = sgd_predict(&settings);

	run->report->steps = forecast.set_ups + forecast.steps;
	run->report->payload = forecast.up;
	return sgd_solve(&run->fit, run->session, &settings, run->err);
}

/* A shard's absurd sums can overflow them, in solving or in calibration. */
static int check_weights(const struct training_run *run)
{
	size_t size = examples_weight_count(&run->examples);

	if (cpu_all_finite(run->fit.weights, size) && cpu_all_finite(run->fit.validation, size))
		return 0;
	return error_set(run->err, -EDOM, "the weights came out as no numbers");
}

/* Each method fills the fit: weights from every example, and from all but the first fold. */
static int solve(struct training_run *run)
{
	const struct train_options *options = run->options;
	struct fitted *fit = &run->fit;
	int ret = fitted_init(fit, &run->examples, run->err);

	if (ret)
		return ret;
	if (options->recipe.split)
		return solve_by_finetuning(run);
	if (!leaves_examples_in_place(options))
		return fit_examples(fit, &run->examples, &run->sums, &options->pool, run->err);
	if (options->method == METHOD_STATISTICS)
		ret = solve_from_statistics(run);
	else
		ret = solve_by_gradients(run);
	if (ret)
		return ret;
	return check_weights(run);
}

/* Tags hold out, solve and evaluate in one step, and keep no weights apart for validation. */
static int learn_tags(struct training_run *run)
{
	struct train_report *report = run->report;
	struct tag_training training = {
		.session = run->session,
		.ctx = run->options->ctx,
		.backbone = run->backbone,
		.pool = &run->options->pool,
		.head = &run->examples.head,
		.serving_version = run->serving_version.stored.version,
		.counts = &report->counts,
	};
	int ret = fitted_init(&run->fit, &run->examples, run->err);

	if (ret)
		return ret;
	report->coverage = calloc(training.head->class_count, sizeof(*report->coverage));
	if (!report->coverage)
		return error_memory(run->err);
	training.weights = run->fit.weights;
	training.coverage = report->coverage;
	ret = tags_train(&training, run->err);
	memcpy(run->fit.validation, run->fit.weights,
	       examples_weight_count(&run->examples) * sizeof(float));
	run->held_out = report->counts.all.overall.photos;
	report->chosen = NULL;
	return ret;
}

static int learn_classes(struct training_run *run)
{
	int ret = hold_out_examples(run);

	if (!ret)
		ret = solve(run);
	if (!ret)
		ret = evaluate_held_out(run);
	if (!ret)
		return_examples(run);
	return ret;
}

/* Complete the new version, and decide whether it may serve. */
static void conclude(struct training_run *run)
{
	const struct train_options *options = run->options;
	struct examples *examples = &run->examples;
	struct train_report *report = run->report;
	struct head_version *head_version = &report->head_version;
	struct training *training = &head_version->training;
	const struct tally *tally = &report->counts.all;
	const char *objection = report->objection.message;
	int serving = run->serving_version.stored.version;

	head_version->stored = examples->head;
	examples->head = (struct stored_head){ 0 };
	head_version_set_weights(head_version, head_version->weights, run->fit.weights);
	head_version_set_weights(head_version, head_version->validation, run->fit.validation);

	if (serving && run->learns_tags)
		tags_decide(&report->objection, &report->counts, serving);
	else if (serving)
		gate_decide(&report->objection, &report->counts, serving);
	report->published = options->publish && !*objection;
	report->lacking = examples->lacking;
	report->several = examples->several;
	report->contrast = run->count - examples->taught;

	*training = (struct training){
		.time = time(NULL),
		.seed = (int64_t)options->seed,
		.examples = (int64_t)examples->taught,
		.accuracy = -1,
		.recall = -1,
	};
	text_copy(training->method,
		  method_name(run->learns_tags ? METHOD_STATISTICS : options->method));
	if (report->blocks)
		text_copy(training->split, report->blocks[report->layout.block].name);
	text_copy(training->note, *objection ? objection : options->reason);

	/* A contrast alone says nothing of whether the class is found. */
	if (report->contrast && !tally->cells[0].photos)
		return;
	training->held_out = (int64_t)run->held_out;
	training->accuracy = tally_share(tally->overall);
	training->recall = tally_mean_recall(tally);
}

int train_session(struct train_report *report, struct training_session *session,
		  struct catalog *catalog, const struct backbone *backbone,
		  const struct train_options *options, struct error *err)
{
	struct training_run run = {
		.session = session,
		.catalog = catalog,
		.backbone = backbone,
		.options = options,
		.report = report,
		.err = err,
	};
	int ret;

	examples_init(&run.examples, backbone->feature_count);
	ret = load_serving_version(&run);
	if (ret)
		goto out;
	ret = prepare_examples(&run);
	if (ret)
		goto out;
	ret = run.learns_tags ? learn_tags(&run) : learn_classes(&run);
	if (!ret)
		ret = check_weights(&run);
	if (ret)
		goto out;
	ret = finish_shards(&run);
	if (!ret)
		conclude(&run);
out:
	fitted_release(&run.fit);
	sums_release(&run.sums);
	serving_version_release(&run.serving_version);
	word_list_release(&run.expected);
	free(run.shard_counts);
	free(run.strata);
	examples_release(&run.examples);
	return ret;
}

void train_report_release(struct train_report *report)
{
	head_version_release(&report->head_version);
	gate_counts_release(&report->counts);
	free(report->coverage);
	*report = (struct train_report){ 0 };
}
