// SPDX-License-Identifier: MIT
#include "train/train.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "catalog/caches.h"
#include "exchange/records.h"
#include "kernels/cpu/vector.h"
#include "train/coverage.h"
#include "train/deep/strategy.h"
#include "train/prototypes.h"
#include "train/schooling.h"
#include "train/scores.h"
#include "train/share.h"
#include "train/transit.h"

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

static int check_examples(const struct schooling *schooling)
{
	const struct examples *examples = &schooling->examples;
	size_t awaited = examples->lacking - examples->absent;

	if (awaited &&
	    (!schooling->count || (schooling->options->patient && 9 * awaited > examples->taught)))
		return error_set(
			schooling->err, -EAGAIN,
			"%s taught photos have no features from %s yet: run 'ndpipe label' on them",
			text_number(awaited), schooling->backbone->model);
	if (!schooling->count && examples->absent)
		return error_set(
			schooling->err, -ENODATA,
			"the head '%s' has no examples with features from %.300s: its photos "
			"are deleted, excluded or outside the libraries",
			schooling->options->head, schooling->backbone->model);
	if (!schooling->count)
		return error_set(schooling->err, -ENODATA,
				 "the head '%s' has no examples: give it some with 'ndpipe teach'",
				 schooling->options->head);
	return 0;
}

static int check_classes(const struct schooling *schooling)
{
	if (schooling->options->force)
		return 0;
	return coverage_check(schooling->expected, &schooling->examples, schooling->backbone->model,
			      schooling->err);
}

/* Needs a snapshot. With force there is no contest, so a damaged version is no obstacle. */
static int find_rival(struct schooling *schooling)
{
	if (schooling->options->force)
		return 0;
	return rival_load(&schooling->rival, schooling->catalog, schooling->backbone,
			  schooling->options->head, schooling->err);
}

/* Once the classes are final. */
static int prepare_edition(struct schooling *schooling)
{
	struct edition *edition = &schooling->report->edition;
	const struct stored_head *head = &schooling->examples.head;
	struct rival *rival = &schooling->rival;
	size_t kept = 0;
	int ret = check_examples(schooling);

	if (!ret)
		ret = check_classes(schooling);
	if (!ret && rival->stored.version)
		ret = rival_match(rival, head, schooling->err);
	if (ret)
		return ret;
	for (size_t i = 0; rival->places && i < head->class_count; i++)
		kept += rival->places[i] >= 0;
	schooling->report->dropped_classes = rival->stored.class_count - kept;

	edition->feature_count = schooling->examples.feature_count;
	edition->stored.class_count = head->class_count;
	ret = edition_allocate(edition, true, schooling->err);
	edition->stored.class_count = 0; /* until it has their names */
	return ret;
}

static int learn_here(struct schooling *schooling)
{
	const struct train_options *options = schooling->options;
	struct train_report *report = schooling->report;
	struct examples *examples = &schooling->examples;
	struct fitted *fit = &schooling->fit;
	struct error *err = schooling->err;
	int ret = prepare_edition(schooling) ?: examples_divide(examples, options->seed, err);

	if (!ret)
		ret = options->recipe.split ?
			tune_deeply(schooling) :
			fit_examples(fit, examples, &schooling->sums, &options->crew, err);
	/* Only now is it known which photos could be read. */
	if (!ret && options->recipe.split)
		ret = check_classes(schooling);
	schooling->held_out = examples_held_out(examples);
	ret = ret ?: prototypes_fit(report->edition.prototypes, examples, fit->logits, err);
	ret = ret ?: gate_assess(&report->tally, examples, fit->logits, err);
	return ret ?:
		     gate_compete(&schooling->contest, examples, fit->logits, &schooling->rival, err);
}

static int learn_in_place(struct schooling *schooling)
{
	bool ridge = schooling->options->method == METHOD_STATISTICS;
	size_t size = schooling_size(schooling);
	struct fitted *fit = &schooling->fit;
	int ret = prepare_edition(schooling) ?: census_divide(schooling);

	if (ret)
		return ret;
	fit->weights = calloc(size, sizeof(float));
	fit->trial = calloc(size, sizeof(float));
	if (!fit->weights || !fit->trial)
		return error_memory(schooling->err);
	ret = (ridge ? solve_from_statistics : solve_by_gradients)(schooling);
	if (!ret && !(cpu_all_finite(fit->weights, size) && cpu_all_finite(fit->trial, size)))
		ret = error_set(schooling->err, -EDOM, "the weights came out as no numbers");
	return ret ?:
		assess_in_circle(schooling, ridge ? RIDGE_CALIBRATION : (struct calibration){ 1 });
}

static void describe_depth(struct train_report *report, const struct train_options *options)
{
	const struct block *blocks = options->site->labeller->model->graph.blocks;
	const struct layout *layout = &options->layout;
	json_t *stages = json_array();

	text_copy(report->edition.training.split, blocks[layout->block].name);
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
		(json_int_t)report->edition.tail.size);
}

static void describe(struct schooling *schooling)
{
	const struct train_options *options = schooling->options;
	struct examples *examples = &schooling->examples;
	struct train_report *report = schooling->report;
	struct edition *edition = &report->edition;
	struct training *training = &edition->training;
	const char *objection = report->verdict.objection.message;

	edition->stored = examples->head;
	examples->head = (struct stored_head){ 0 };
	edition_set_weights(edition, edition->weights, schooling->fit.weights);
	edition_set_weights(edition, edition->trial, schooling->fit.trial);

	report->verdict.rival = schooling->rival.stored.version;
	if (report->verdict.rival)
		gate_conclude(&report->verdict, &schooling->contest);
	report->published = options->publish && !*objection;
	report->lacking = examples->lacking;
	report->several = examples->several;
	report->contrast = schooling->count - examples->taught;

	*training = (struct training){ time(NULL), .seed = (int64_t)options->seed,
				       (int64_t)examples->taught, .accuracy = -1, .recall = -1 };
	text_copy(training->method, method_name(options->method));
	if (options->recipe.split)
		describe_depth(report, options);
	text_copy(training->note, *objection ? objection : options->reason);

	/* A contrast alone says nothing of whether the class is found. */
	if (report->contrast && !report->tally.cells[0].photos)
		return;
	training->held_out = (int64_t)schooling->held_out;
	training->accuracy = tally_share(report->tally.overall);
	training->recall = tally_mean_recall(&report->tally);
}

static void schooling_release(struct schooling *schooling)
{
	fitted_release(&schooling->fit);
	sums_release(&schooling->sums);
	contest_release(&schooling->contest);
	rival_release(&schooling->rival);
	free(schooling->share_counts);
	free(schooling->strata);
	json_decref(schooling->expected);
	examples_release(&schooling->examples);
}

static int take_counts(void *context, size_t share, struct parcel *answer, struct error *err)
{
	struct train_report *report = ((struct schooling *)context)->report;

	report->computed += (uint32_t)fields_number(answer->fields, "computed");
	report->bytes_read +=
		MIN((uint64_t)fields_number(answer->fields, "bytes_read"), 1ULL << 50);
	return 0;
}

static int finish_shares(struct schooling *schooling)
{
	const struct examples *examples = &schooling->examples;
	size_t count = examples->folds[0].end;
	uint64_t *marks = calloc(count + 1, sizeof(*marks));
	int ret;

	if (!marks)
		return error_memory(schooling->err);
	for (size_t i = 0; i < count; i++)
		marks[i] = examples->items[i].mark;
	qsort(marks, count, sizeof(*marks), compare_marks);
	ret = schooling_ask(schooling,
			    (struct question){ json_pack("{ss}", "kind", "finish"),
					       { (uint8_t *)marks, count * sizeof(*marks) },
					       .take = take_counts });
	free(marks);
	return ret;
}

int train_circle(struct train_report *report, struct circle *circle, struct catalog *catalog,
		 const struct backbone *backbone, const struct train_options *options,
		 struct error *err)
{
	struct schooling schooling = { circle, catalog, backbone, options, report, err };
	int ret;

	*report = (struct train_report){ 0 };
	examples_init(&schooling.examples, backbone->feature_count);
	ret = catalog_end(catalog, catalog_begin_read(catalog, err) ?: find_rival(&schooling), err);
	ret = ret ?: census_take(&schooling) ?: check_examples(&schooling);
	if (!ret && leaves_examples_in_place(options))
		ret = learn_in_place(&schooling);
	else if (!ret)
		ret = collect_examples(&schooling) ?: learn_here(&schooling);
	ret = ret ?: finish_shares(&schooling);
	if (!ret)
		describe(&schooling);
	schooling_release(&schooling);
	return ret;
}

/* Needs a snapshot. */
static int load_examples(struct schooling *schooling)
{
	const struct backbone *backbone = schooling->backbone;
	struct examples *examples = &schooling->examples;
	const struct rival *rival = &schooling->rival;
	struct catalog *catalog = schooling->catalog;
	struct error *err = schooling->err;
	int ret = examples_list(examples, catalog, backbone, schooling->options->head, err);

	if (!ret)
		ret = coverage_list_expected(&schooling->expected, examples, catalog, err);
	ret = ret ?: examples_fetch(examples, catalog, backbone, schooling->options->memory, err);
	ret = ret ?: examples_settle(examples, err);
	if (!ret && examples->head.class_count == 1)
		ret = examples_add_contrast(examples, catalog, backbone, err);
	schooling->count = examples->count;
	ret = ret ?: find_rival(schooling);
	if (ret)
		return ret;
	return gate_acquaint(examples, catalog, backbone, rival->stored.version, rival->has_trial,
			     err);
}

static int train_directly(struct train_report *report, struct receipt *receipt,
			  struct catalog *catalog, const struct backbone *backbone,
			  const struct train_options *options, struct error *err)
{
	struct schooling schooling = { NULL, catalog, backbone, options, report, err };
	int ret = catalog_begin_read(catalog, err) ?:
		receipt_start(receipt, catalog, options->head, err);

	examples_init(&schooling.examples, backbone->feature_count);
	ret = catalog_end(catalog, ret ?: load_examples(&schooling), err);
	ret = ret ?: learn_here(&schooling) ?: receipt_list(receipt, &schooling.examples, err);
	if (!ret)
		describe(&schooling);
	schooling_release(&schooling);
	return ret;
}

static int lay_out_alone(struct train_options *options, struct share *share, struct error *err)
{
	struct plan_store store;
	struct plan_facts facts = { &store,
				    1,
				    MAX(share->examples.head.class_count, 1),
				    share->backbone->feature_count,
				    .threads = options->crew.threads,
				    INFINITY,
				    .compression = options->compression };
	struct strategy strategy = { options->site->labeller->model,
				     &options->recipe,
				     &facts,
				     &options->crew,
				     options->method,
				     .alone = true };
	int ret = planner_survey(&store, share, options->recipe.coding, 0, err);

	facts.speed = store.speed;
	ret = ret ?: strategy_choose(&strategy, err);
	if (!ret)
		options->layout = strategy.chosen->layout;
	strategy_release(&strategy);
	return ret;
}

static int train_alone(struct train_report *report, struct lone_circle *lone,
		       struct train_options options, struct error *err)
{
	struct share *share = &lone->share;
	int ret = share_open(share, options.head, err);

	if (!ret && options.recipe.split)
		ret = lay_out_alone(&options, share, err);
	return ret ?:
		     train_circle(report, circle_of_one(lone), share->site->catalog, share->backbone,
				  &options, err);
}

int train(struct train_report *report, struct catalog *catalog, const struct backbone *backbone,
	  const struct train_options *options, struct error *err)
{
	struct site site = options->site ? *options->site : (struct site){ catalog };
	struct lone_circle lone = { { &site, backbone, &options->crew, options->memory } };
	struct share *share = &lone.share;
	int ret;

	*report = (struct train_report){ 0 };
	site.label = NULL;
	examples_init(&share->examples, 0);
	if (leaves_examples_in_place(options) || options->recipe.split)
		ret = train_alone(report, &lone, *options, err);
	else
		ret = train_directly(report, &share->receipt, catalog, backbone, options, err);

	if (!ret) {
		ret = catalog_begin_write(catalog, err) ?:
			edition_store(&report->edition, catalog, backbone, &share->receipt, err);
		if (!ret && report->published)
			ret = head_publish(catalog, &report->edition.stored, err);
		ret = catalog_end(catalog, ret, err);
	}
	share_release(share);
	return ret || !options->recipe.split ? ret :
					       checkpoints_remove(catalog, options->head, err);
}

void train_report_release(struct train_report *report)
{
	json_decref(report->deep);
	edition_release(&report->edition);
	tally_release(&report->tally);
}

json_t *train_report_describe(const struct train_report *report)
{
	const struct training *training = &report->edition.training;
	const struct stored_head *head = &report->edition.stored;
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
