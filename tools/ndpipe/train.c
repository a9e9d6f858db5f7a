// SPDX-License-Identifier: MIT
/* ndpipe train and relabel */
#include "train/train.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "command.h"
#include "label/trained.h"
#include "scores.h"
#include "terminal.h"

#define FEW_COMPARED 50

static void show_progress(void *context, uint64_t done, uint64_t total)
{
	progress_show(context, "relabelling ", done, total, "photos");
}

int run_relabel(struct run *run, const struct backbone *backbone, const char *head,
		struct error *err)
{
	struct progress progress = { 0 };
	struct relabelling relabelling = { { run_threads(run), .context = &progress },
					   show_progress };
	double start = clock_seconds();
	int ret = relabel(run->catalog, backbone, head, &relabelling, err);

	if (ret)
		return error_wrap(err, ret,
				  "some photos keep older labels until 'ndpipe relabel' is run");
	run->counts.photos += relabelling.relabelled + relabelling.damaged;
	run->counts.reused += relabelling.relabelled;
	run->counts.skipped += relabelling.damaged;
	log_note("relabelled %s photo%s with the head '%s' in %.1f s",
		 text_number(relabelling.relabelled), text_plural(relabelling.relabelled), head,
		 clock_seconds() - start);
	if (relabelling.damaged)
		log_warning("left out %s with damaged features: run 'ndpipe check'",
			    text_number(relabelling.damaged));
	return 0;
}

int command_relabel(struct run *run, struct error *err)
{
	const char *only = run->options.head;
	struct stored_head *heads = NULL;
	struct backbone backbone;
	size_t count = 0, done = 0;
	int ret = run_find_backbone(run, &backbone, err) ?:
		heads_list(run->catalog, backbone.id, &heads, &count, err);

	for (const struct stored_head *head = heads; !ret && head < heads + count; head++) {
		if (!head->serving || (only ? strcmp(only, head->name) != 0 : head_is_base(head)))
			continue;
		done++;
		if (!head_is_base(head)) /* its labels come with the features */
			ret = run_relabel(run, &backbone, head->name, err);
	}
	heads_free(heads, count);
	if (!ret && !done && only)
		return error_set(err, -ENOENT, "%s has no trained head named '%s'", backbone.model,
				 only);
	if (!ret && !done)
		log_note("%s has no trained head, so no label is stale", backbone.model);
	return ret ?: (run->counts.skipped ? EXIT_SKIPPED : EXIT_DONE);
}

static void remark(const struct train_report *report, const struct options *options)
{
	const struct stored_head *head = &report->head;

	if (report->lacking)
		log_warning(
			"left out %s taught photo%s without features from this model: run 'ndpipe label' on them",
			text_number(report->lacking), text_plural(report->lacking));
	if (report->several)
		log_note("%s photo%s several labels, %s", text_number(report->several),
			 report->several == 1 ? " has" : "s have",
			 head->independent ? "so each label is scored on its own" :
					     "too few to score each label on its own");
	if (report->contrast)
		log_note("there is one class, so %s untaught photos unlike it serve as a contrast",
			 text_number(report->contrast));
	if (!report->training.held_out)
		log_warning(
			"no example could be held out, so the accuracy is unknown: teach at least two of each class, in different groups");
	if (*report->verdict.objection.message)
		log_warning("version %d is not published: %s. %s, or use --force", head->version,
			    report->verdict.objection.message,
			    report->verdict.compared < FEW_COMPARED ?
				    "So few can differ by chance: teach more" :
				    "Look for wrong labels");
	else if (options->no_publish)
		log_note("'ndpipe model rollback %d --head %s' makes this version serve",
			 head->version, head->name);
}

static int show(const struct train_report *report, enum output_format format, struct error *err)
{
	const struct training *training = &report->training;
	int ret;

	ret = output_object(
		format,
		json_pack("{ss si sb ss sI sI so so so so}", "head", report->head.name, "version",
			  report->head.version, "published", report->published, "activation",
			  report->head.independent ? "sigmoid" : "softmax", "examples",
			  (json_int_t)training->examples, "held_out",
			  (json_int_t)training->held_out, "accuracy",
			  scores_share(training->accuracy), "mean_recall",
			  scores_share(training->recall), "classes",
			  scores_by_class(&report->tally, report->head.classes), "confusions",
			  scores_confusions(&report->tally, report->head.classes)),
		err);
	return ret ?: output_flush(err);
}

int command_train(struct run *run, struct error *err)
{
	static const char *const methods[] = { "features", "statistics", "gradients", "central" };
	const struct options *given = &run->options;
	struct train_options options = {
		.head = given->head ?: DEFAULT_HEAD,
		.method = methods[given->method],
		.seed = given->seed,
		.memory = given->memory ? (size_t)given->memory : DEFAULT_TRAINING_MEMORY,
		.publish = !given->no_publish,
		.force = given->force,
		.crew = { run_threads(run) },
	};
	struct train_report report = { 0 };
	struct backbone backbone;
	int ret;

	if (head_check_name(options.head, err))
		return EXIT_USAGE;
	if (given->split && strcmp(given->split, "head") != 0)
		return usage_error(err,
				   "this version trains only the head, so --split must be 'head'");
	ret = run_find_backbone(run, &backbone, err) ?:
		train(&report, run->catalog, &backbone, &options, err);
	if (!ret) {
		run->more_stats = json_pack(
			"{ss ss si sb sI si}", "method", options.method, "split", "head", "version",
			report.head.version, "published", report.published, "examples",
			(json_int_t)report.training.examples, "network_bytes", 0);
		run->counts.skipped = report.lacking;
		ret = show(&report, given->format, err);
		remark(&report, given);
	}
	if (!ret && report.published)
		ret = run_relabel(run, &backbone, options.head, err);
	train_report_release(&report);
	return ret ?: (run->counts.skipped ? EXIT_SKIPPED : EXIT_DONE);
}
