// SPDX-License-Identifier: MIT
#include "train/train.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "catalog/activation_caches.h"
#include "exchange/records.h"
#include "kernels/cpu/vector.h"
#include "train/data/coverage.h"
#include "train/plan/finetune_planner.h"
#include "train/linear/prototypes.h"
#include "train/training_run.h"
#include "train/eval/scores.h"
#include "train/shard.h"
#include "train/shard_codec.h"

const char *method_name(enum method method)
{
	return (const char *const[]){ "features", "statistics", "gradients", "central",
				      "pipeline" }[method];
}

int train_check_method(enum method method, const struct recipe *recipe, struct error *err)
{
	if (method == METHOD_PIPELINE && !recipe->split)
		return error_set(err, -EINVAL,
				 "a head alone has no stages: pipeline needs --split");
	if (recipe->split && (method == METHOD_STATISTICS || method == METHOD_CENTRAL))
		return error_set(
			err, -EINVAL,
			"%s trains only the head: with --split, the methods are features, gradients and pipeline",
			method_name(method));
	return 0;
}

static int check_examples(const struct training_run *training_run)
{
	const struct examples *examples = &training_run->examples;
	size_t awaited = examples->lacking - examples->absent;

	if (awaited &&
	    (!training_run->count ||
	     (training_run->options->patient && 9 * awaited > examples->taught)))
		return error_set(
			training_run->err, -EAGAIN,
			"%s taught photos have no features from %s yet: run 'ndpipe label' on them",
			text_number(awaited), training_run->backbone->model);
	if (!training_run->count && examples->absent)
		return error_set(
			training_run->err, -ENODATA,
			"the head '%s' has no examples with features from %.300s: its photos "
			"are deleted, excluded or outside the libraries",
			training_run->options->head, training_run->backbone->model);
	if (!training_run->count)
		return error_set(training_run->err, -ENODATA,
				 "the head '%s' has no examples: give it some with 'ndpipe teach'",
				 training_run->options->head);
	return 0;
}

static int check_classes(const struct training_run *training_run)
{
	if (training_run->options->force)
		return 0;
	return coverage_check(training_run->expected, &training_run->examples,
			      training_run->backbone->model, training_run->err);
}

/* Needs a snapshot. With force there is no contest, so a damaged version is no obstacle. */
static int find_serving_version(struct training_run *training_run)
{
	if (training_run->options->force)
		return 0;
	return serving_version_load(&training_run->serving_version, training_run->catalog,
				    training_run->backbone, training_run->options->head,
				    training_run->err);
}

/* Once the classes are final. */
static int prepare_head_version(struct training_run *training_run)
{
	struct head_version *head_version = &training_run->report->head_version;
	const struct stored_head *head = &training_run->examples.head;
	struct serving_version *serving_version = &training_run->serving_version;
	size_t kept = 0;
	int ret = check_examples(training_run);

	if (!ret)
		ret = check_classes(training_run);
	if (!ret && serving_version->stored.version)
		ret = serving_version_match(serving_version, head, training_run->err);
	if (ret)
		return ret;
	for (size_t i = 0; serving_version->places && i < head->class_count; i++)
		kept += serving_version->places[i] >= 0;
	training_run->report->dropped_classes = serving_version->stored.class_count - kept;

	head_version->feature_count = training_run->examples.feature_count;
	head_version->stored.class_count = head->class_count;
	ret = head_version_allocate(head_version, true, training_run->err);
	head_version->stored.class_count = 0; /* until it has their names */
	return ret;
}

static int learn_here(struct training_run *training_run)
{
	const struct train_options *options = training_run->options;
	struct train_report *report = training_run->report;
	struct examples *examples = &training_run->examples;
	struct fitted *fit = &training_run->fit;
	struct error *err = training_run->err;
	int ret =
		prepare_head_version(training_run) ?: examples_divide(examples, options->seed, err);

	if (!ret)
		ret = options->recipe.split ?
			tune_deeply(training_run) :
			fit_examples(fit, examples, &training_run->sums, &options->pool, err);
	/* Only now is it known which photos could be read. */
	if (!ret && options->recipe.split)
		ret = check_classes(training_run);
	training_run->held_out = examples_held_out(examples);
	ret = ret ?: prototypes_fit(report->head_version.prototypes, examples, fit->logits, err);
	ret = ret ?: gate_assess(&report->tally, examples, fit->logits, err);
	return ret ?:
		     gate_compete(&training_run->contest, examples, fit->logits,
				  &training_run->serving_version, err);
}

static int learn_in_place(struct training_run *training_run)
{
	bool ridge = training_run->options->method == METHOD_STATISTICS;
	size_t size = training_run_size(training_run);
	struct fitted *fit = &training_run->fit;
	int ret = prepare_head_version(training_run) ?: census_divide(training_run);

	if (ret)
		return ret;
	fit->weights = calloc(size, sizeof(float));
	fit->trial = calloc(size, sizeof(float));
	if (!fit->weights || !fit->trial)
		return error_memory(training_run->err);
	ret = (ridge ? solve_from_statistics : solve_by_gradients)(training_run);
	if (!ret && !(cpu_all_finite(fit->weights, size) && cpu_all_finite(fit->trial, size)))
		ret = error_set(training_run->err, -EDOM, "the weights came out as no numbers");
	return ret ?:
		     assess_in_session(training_run,
				       ridge ? RIDGE_CALIBRATION : (struct calibration){ 1 });
}

static void describe_depth(struct train_report *report, const struct train_options *options)
{
	const struct block *blocks = options->ctx->labeller->model->graph.blocks;
	const struct layout *layout = &options->layout;
	json_t *stages = json_array();

	text_copy(report->head_version.training.split, blocks[layout->block].name);
	for (int i = 0; i < layout->stage_count; i++)
		json_array_append_new(
			stages,
			json_string(blocks[i ? layout->stages[i - 1].end : layout->block].name));
	report->deep = json_pack(
		"{sf ss so si sI sI sf sI sI}", "learning_rate", report->learning_rate,
		"activations", coding_name(options->recipe.coding), "stages", stages, "micro_batch",
		layout->micro_batch, "steps", (json_int_t)report->steps, "resumed_steps",
		(json_int_t)report->resumed, "stepping_seconds", report->stepping_seconds,
		"activation_bytes", (json_int_t)report->activation_bytes, "tail_bytes",
		(json_int_t)report->head_version.suffix.size);
}

static void describe(struct training_run *training_run)
{
	const struct train_options *options = training_run->options;
	struct examples *examples = &training_run->examples;
	struct train_report *report = training_run->report;
	struct head_version *head_version = &report->head_version;
	struct training *training = &head_version->training;
	const char *objection = report->verdict.objection.message;

	head_version->stored = examples->head;
	examples->head = (struct stored_head){ 0 };
	head_version_set_weights(head_version, head_version->weights, training_run->fit.weights);
	head_version_set_weights(head_version, head_version->trial, training_run->fit.trial);

	report->verdict.serving_version = training_run->serving_version.stored.version;
	if (report->verdict.serving_version)
		gate_conclude(&report->verdict, &training_run->contest);
	report->published = options->publish && !*objection;
	report->lacking = examples->lacking;
	report->several = examples->several;
	report->contrast = training_run->count - examples->taught;

	*training = (struct training){ time(NULL), .seed = (int64_t)options->seed,
				       (int64_t)examples->taught, .accuracy = -1, .recall = -1 };
	text_copy(training->method, method_name(options->method));
	if (options->recipe.split)
		describe_depth(report, options);
	text_copy(training->note, *objection ? objection : options->reason);

	/* A contrast alone says nothing of whether the class is found. */
	if (report->contrast && !report->tally.cells[0].photos)
		return;
	training->held_out = (int64_t)training_run->held_out;
	training->accuracy = tally_share(report->tally.overall);
	training->recall = tally_mean_recall(&report->tally);
}

static void training_run_release(struct training_run *training_run)
{
	fitted_release(&training_run->fit);
	sums_release(&training_run->sums);
	contest_release(&training_run->contest);
	serving_version_release(&training_run->serving_version);
	free(training_run->shard_counts);
	free(training_run->strata);
	json_decref(training_run->expected);
	examples_release(&training_run->examples);
}

static int take_counts(void *context, size_t shard, struct message *answer, struct error *err)
{
	struct train_report *report = ((struct training_run *)context)->report;

	report->computed += (uint32_t)fields_number(answer->fields, "computed");
	report->bytes_read +=
		MIN((uint64_t)fields_number(answer->fields, "bytes_read"), 1ULL << 50);
	return 0;
}

static int finish_shards(struct training_run *training_run)
{
	const struct examples *examples = &training_run->examples;
	size_t count = examples->folds[0].end;
	uint64_t *marks = calloc(count + 1, sizeof(*marks));
	int ret;

	if (!marks)
		return error_memory(training_run->err);
	for (size_t i = 0; i < count; i++)
		marks[i] = examples->items[i].mark;
	qsort(marks, count, sizeof(*marks), compare_marks);
	ret = training_run_ask(training_run,
			       (struct question){ json_pack("{ss}", "kind", "finish"),
						  { (uint8_t *)marks, count * sizeof(*marks) },
						  .take = take_counts });
	free(marks);
	return ret;
}

int train_session(struct train_report *report, struct training_session *session,
		  struct catalog *catalog, const struct backbone *backbone,
		  const struct train_options *options, struct error *err)
{
	struct training_run training_run = { session, catalog, backbone, options, report, err };
	int ret;

	*report = (struct train_report){ 0 };
	examples_init(&training_run.examples, backbone->feature_count);
	ret = catalog_end(catalog,
			  catalog_begin_read(catalog, err) ?: find_serving_version(&training_run),
			  err);
	ret = ret ?: census_take(&training_run) ?: check_examples(&training_run);
	if (!ret && leaves_examples_in_place(options))
		ret = learn_in_place(&training_run);
	else if (!ret)
		ret = collect_examples(&training_run) ?: learn_here(&training_run);
	ret = ret ?: finish_shards(&training_run);
	if (!ret)
		describe(&training_run);
	training_run_release(&training_run);
	return ret;
}

/* Needs a snapshot. */
static int load_examples(struct training_run *training_run)
{
	const struct backbone *backbone = training_run->backbone;
	struct examples *examples = &training_run->examples;
	const struct serving_version *serving_version = &training_run->serving_version;
	struct catalog *catalog = training_run->catalog;
	struct error *err = training_run->err;
	int ret = examples_list(examples, catalog, backbone, training_run->options->head, err);

	if (!ret)
		ret = coverage_list_expected(&training_run->expected, examples, catalog, err);
	ret = ret ?:
		    examples_fetch(examples, catalog, backbone, training_run->options->memory, err);
	ret = ret ?: examples_settle(examples, err);
	if (!ret && examples->head.class_count == 1)
		ret = examples_add_contrast(examples, catalog, backbone, err);
	training_run->count = examples->count;
	ret = ret ?: find_serving_version(training_run);
	if (ret)
		return ret;
	return gate_acquaint(examples, catalog, backbone, serving_version->stored.version,
			     serving_version->has_trial, err);
}

static int train_directly(struct train_report *report, struct receipt *receipt,
			  struct catalog *catalog, const struct backbone *backbone,
			  const struct train_options *options, struct error *err)
{
	struct training_run training_run = { NULL, catalog, backbone, options, report, err };
	int ret = catalog_begin_read(catalog, err) ?:
		receipt_start(receipt, catalog, options->head, err);

	examples_init(&training_run.examples, backbone->feature_count);
	ret = catalog_end(catalog, ret ?: load_examples(&training_run), err);
	ret = ret			  ?:
		learn_here(&training_run) ?:
					    receipt_list(receipt, &training_run.examples, err);
	if (!ret)
		describe(&training_run);
	training_run_release(&training_run);
	return ret;
}

static int lay_out_alone(struct train_options *options, struct shard *shard, struct error *err)
{
	struct plan_store store;
	struct plan_facts facts = { &store,
				    1,
				    MAX(shard->examples.head.class_count, 1),
				    shard->backbone->feature_count,
				    .threads = options->pool.threads,
				    INFINITY,
				    .compression = options->compression };
	struct strategy strategy = { options->ctx->labeller->model,
				     &options->recipe,
				     &facts,
				     &options->pool,
				     options->method,
				     .alone = true };
	int ret = planner_survey(&store, shard, options->recipe.coding, 0, err);

	facts.speed = store.speed;
	ret = ret ?: strategy_choose(&strategy, err);
	if (!ret)
		options->layout = strategy.chosen->layout;
	strategy_release(&strategy);
	return ret;
}

static int train_alone(struct train_report *report, struct local_session *lone,
		       struct train_options options, struct error *err)
{
	struct shard *shard = &lone->shard;
	int ret = shard_open(shard, options.head, err);

	if (!ret && options.recipe.split)
		ret = lay_out_alone(&options, shard, err);
	return ret ?:
		     train_session(report, session_of_one(lone), shard->ctx->catalog, shard->backbone,
				   &options, err);
}

int train(struct train_report *report, struct catalog *catalog, const struct backbone *backbone,
	  const struct train_options *options, struct error *err)
{
	struct catalog_context ctx =
		options->ctx ? *options->ctx : (struct catalog_context){ catalog };
	struct local_session lone = { { &ctx, backbone, &options->pool, options->memory } };
	struct shard *shard = &lone.shard;
	int ret;

	*report = (struct train_report){ 0 };
	ctx.label = NULL;
	examples_init(&shard->examples, 0);
	if (leaves_examples_in_place(options) || options->recipe.split)
		ret = train_alone(report, &lone, *options, err);
	else
		ret = train_directly(report, &shard->receipt, catalog, backbone, options, err);

	if (!ret) {
		ret = catalog_begin_write(catalog, err) ?:
			head_version_store(&report->head_version, catalog, backbone,
					   &shard->receipt, err);
		if (!ret && report->published)
			ret = head_publish(catalog, &report->head_version.stored, err);
		ret = catalog_end(catalog, ret, err);
	}
	shard_release(shard);
	return ret || !options->recipe.split ? ret :
					       checkpoints_remove(catalog, options->head, err);
}

void train_report_release(struct train_report *report)
{
	json_decref(report->deep);
	head_version_release(&report->head_version);
	tally_release(&report->tally);
}

json_t *train_report_describe(const struct train_report *report)
{
	const struct training *training = &report->head_version.training;
	const struct stored_head *head = &report->head_version.stored;
	json_t *summary = json_pack("{ss si sb ss sI sI so so so so}", "head", head->name,
				    "version", head->version, "published", report->published,
				    "activation", head->independent ? "sigmoid" : "softmax",
				    "examples", (json_int_t)training->examples, "held_out",
				    (json_int_t)training->held_out, "accuracy",
				    scores_share(training->accuracy), "mean_recall",
				    scores_share(training->recall), "classes",
				    scores_by_class(&report->tally, head->classes), "confusions",
				    scores_confusions(&report->tally, head->classes));

	return json_pack(
		"{so ss ss sO* sI sI so sI sI sI sI sI sI sI}", "summary", summary, "method",
		training->method, "split", *training->split ? training->split : "head", "deep",
		report->deep, "computed", (json_int_t)report->computed, "bytes_read",
		(json_int_t)report->bytes_read, "objection",
		records_string(report->verdict.objection.message), "compared",
		(json_int_t)report->verdict.compared, "lacking", (json_int_t)report->lacking,
		"several", (json_int_t)report->several, "contrast", (json_int_t)report->contrast,
		"repeated", (json_int_t)report->repeated, "steps", (json_int_t)report->steps,
		"gradient_bytes", (json_int_t)report->payload);
}
