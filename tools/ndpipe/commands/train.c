// SPDX-License-Identifier: MIT
/* ndpipe train */
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/job_queue.h"
#include "cluster/version_registry.h"
#include "infer/split.h"
#include "compact/copies_suit_model.h"
#include "ingest/photo_sample.h"
#include "ops/train.h"
#include "tools/ndpipe/hosts.h"

#define FEW_COMPARED 50

/* With fewer held-out examples, the interval of the accuracy can be over 40 points wide. */
#define FEW_HELD_OUT 20

static bool is_of_tags(const json_t *report)
{
	return !strcmp(fields_text(json_object_get(report, "summary"), "kind"), "tags");
}

static void remark_on_tags(const json_t *summary)
{
	const json_t *classes = json_object_get(summary, "classes");

	for (size_t i = 0; i < json_array_size(classes); i++) {
		const json_t *tag = json_array_get(classes, i);

		if (json_is_null(json_object_get(tag, "coverage")))
			log_warning(
				"every photo is an example of '%s', so it is given to no other: "
				"label the rest of the library, and train again",
				fields_text(tag, "name"));
	}
}

static void remark_on_examples(const json_t *report)
{
	const json_t *summary = json_object_get(report, "summary");
	uint64_t lacking = fields_number(report, "lacking"),
		 several = fields_number(report, "several");
	uint64_t contrast = fields_number(report, "contrast"),
		 repeated = fields_number(report, "repeated");

	if (lacking)
		log_warning("left out %s taught photo%s that this model has no features of, or "
			    "cannot read: see 'ndpipe label'",
			    text_number(lacking), text_plural(lacking));
	if (repeated)
		log_note("%s taught photo%s also on another store, and counted once",
			 text_number(repeated), repeated == 1 ? " is" : "s are");
	remark_on_tags(summary);
	if (several && !is_of_tags(report))
		log_note("%s photo%s several labels, %s", text_number(several),
			 several == 1 ? " has" : "s have",
			 strcmp(fields_text(summary, "activation"), "sigmoid") ?
				 "too few to score each label on its own" :
				 "so each label is scored on its own");
	if (contrast)
		log_note("there is one class, so %s untaught photos unlike it serve as a contrast",
			 text_number(contrast));
	if (!fields_number(summary, "held_out"))
		log_warning("no example could be held out, so the accuracy is unknown: teach at "
			    "least two of each class, in different groups");
	else if (fields_number(summary, "held_out") < FEW_HELD_OUT)
		log_note(
			"too few examples were held out to know the accuracy: see its low and high "
			"ends");
}

static const char *remedy(const json_t *report)
{
	if (json_array_size(json_object_get(report, "missing")))
		return "Wait for every store";
	if (!strncmp(fields_text(report, "objection"), LACKS_CLASSES_PREFIX,
		     strlen(LACKS_CLASSES_PREFIX)))
		return "Teach those classes again";
	if (!is_of_tags(report) && fields_number(report, "compared") < FEW_COMPARED)
		return "So few can differ by chance: teach more";
	return "Look for wrong labels";
}

static void remark(const json_t *report, const struct options *options)
{
	const json_t *summary = json_object_get(report, "summary");
	const char *objection = fields_text(report, "objection");
	int version = (int)fields_number(summary, "version");

	if (*fields_text(report, "chosen"))
		log_note("the planner chose %s%s%s: %s", fields_text(report, "method"),
			 options->recipe.split ? " from " : "",
			 options->recipe.split ? fields_text(report, "split") : "",
			 fields_text(report, "chosen"));
	if (is_of_tags(report) && options->method >= 0 && options->method != METHOD_STATISTICS)
		log_note("tags are trained from statistics, whatever --method says");
	remark_on_examples(report);
	if (*objection)
		log_warning("version %d is not published: %s. %s, or use --force", version,
			    objection, remedy(report));
	else if (options->no_publish)
		log_note("'ndpipe model rollback %d --head %s' makes this version serve", version,
			 fields_text(summary, "head"));
}

/* @report is as train_report_describe() makes it. */
static int show(struct run *run, const json_t *report, struct error *err)
{
	json_t *summary = json_object_get(report, "summary");
	json_t *stats = json_pack("{ss ss sO sO sO si}", "method", fields_text(report, "method"),
				  "split", fields_text(report, "split"), "version",
				  json_object_get(summary, "version"), "published",
				  json_object_get(summary, "published"), "examples",
				  json_object_get(summary, "examples"), "network_bytes", 0);
	int ret = run_add_stats(run, stats, err);

	if (!ret && json_object_get(report, "deep"))
		ret = run_add_stats(run, json_incref(json_object_get(report, "deep")), err);
	if (!ret && fields_number(report, "gradient_bytes"))
		ret = run_add_stats(run,
				    json_pack("{ss sO sO}", "compression",
					      compression_names[run->options.compression], "steps",
					      json_object_get(report, "steps"), "gradient_bytes",
					      json_object_get(report, "gradient_bytes")),
				    err);
	run->counts.computed += fields_number(report, "computed");
	run->counts.bytes_read += fields_number(report, "bytes_read");
	run->counts.skipped = fields_number(report, "lacking");
	if (!ret)
		ret = output_object(run->options.format, json_incref(summary), err);
	remark(report, &run->options);
	return ret;
}

static int read_options(struct train_options *options, const struct run *run, struct error *err)
{
	const struct options *given = &run->options;

	*options = (struct train_options){
		.head = given->head ?: DEFAULT_HEAD,
		.method = MAX(given->method, METHOD_FEATURES),
		.compression = given->compression,
		.slices = (int)given->slices,
		.seed = given->seed,
		.memory = (size_t)given->recipe.memory ?: DEFAULT_TRAINING_MEMORY,
		.publish = !given->no_publish,
		.force = given->force,
		.pool = { .threads = run_threads(run) },
		.recipe = given->recipe,
	};
	if (given->method == METHOD_PIPELINE && given->recipe.split && !given->cluster)
		return usage_error(err, "a pipeline needs several hosts: add --cluster DIR");
	if (given->recipe.stages && given->method != METHOD_PIPELINE)
		return usage_error(err, "--stages goes with --method pipeline only");
	if (train_check_method(options->method, &options->recipe, err))
		return EXIT_USAGE;
	return head_check_name(options->head, err) ? EXIT_USAGE : 0;
}

int run_check_split(const struct run *run, struct error *err)
{
	const char *split = run->options.recipe.split;

	if (!split || !strcmp(split, SPLIT_AUTO))
		return 0;
	return split_find_block(run->labeller->model, split, err) < 0 ? EXIT_USAGE : 0;
}

/* Fine-tuning needs the model, and reads compact copies if those suit it. */
static int prepare_split(struct train_options *options, struct run *run, struct error *err)
{
	struct sample_source source;
	int ret = run_register_labeller(run, err);

	if (!ret)
		ret = run_check_split(run, err);
	if (ret)
		return ret;
	source = run_samples(run, &(struct word_list){ 0 });
	return copies_choose_for_prefix(&options->copies, run->catalog, &run->labeller->loaded,
					run->labeller->copies, &source.sampler, err);
}

static int train_here(struct run *run, struct train_options *options, struct error *err)
{
	struct train_report report;
	struct backbone backbone;
	bool published;
	int ret = run_find_backbone(run, &backbone, err);

	if (!ret)
		ret = registry_is_kept(run->catalog, err);
	if (ret > 0)
		log_warning("this catalog has been in a cluster, whose versions replace those "
			    "trained here alone: to train for all stores, add --cluster DIR");
	if (ret >= 0 && options->recipe.split)
		ret = prepare_split(options, run, err);
	else
		ret = MIN(ret, 0);
	if (ret)
		return ret;
	options->ctx = run_context(run);
	ret = train_head_here(&report, &backbone, options, err);
	if (!ret)
		ret = show(run, pool_adopt_json(&run->pool, train_report_describe(&report)), err);
	published = report.published;
	train_report_release(&report);
	if (ret || !published)
		return ret;
	return run_relabel(run, &backbone, options->head, err);
}

static int train_in_cluster(struct run *run, const struct train_options *options, struct error *err)
{
	json_t *report = NULL;
	int ret = run_open_cluster(run, err);

	if (!ret)
		ret = job_run(run->cluster, job_describe_training(options, run->options.method < 0),
			      &report, err);
	if (!ret)
		ret = show(run, report, err);
	if (!ret)
		ret = run_report_session(run, report, err);
	json_decref(report);
	return ret;
}

int command_train(struct run *run, struct error *err)
{
	struct train_options options;
	int ret = read_options(&options, run, err);

	if (ret)
		return ret;
	if (run->options.cluster)
		ret = train_in_cluster(run, &options, err);
	else
		ret = train_here(run, &options, err);
	return !ret && run->counts.skipped ? EXIT_SKIPPED : ret;
}
