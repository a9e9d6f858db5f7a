// SPDX-License-Identifier: MIT
/* ndpipe model history, rollback and export */
#include "base/file.h"
#include "base/log.h"
#include "cluster/job_queue.h"
#include "exchange/weights.h"
#include "ingest/trained_heads.h"
#include "ingest/vocabulary_head.h"
#include "ops/head_export.h"
#include "tools/ndpipe/hosts.h"

/* The versions that a command is about: of the head that --head names, or of all. */
struct versions {
	struct backbone backbone; /* without --cluster */
	struct version_request request;
	struct history history;
};

static int list_versions(struct run *run, struct versions *versions, struct error *err)
{
	int ret;

	*versions = (struct versions){
		.request = { .head = run->options.head, .backbone = &versions->backbone },
	};
	if (run->options.cluster)
		ret = run_open_cluster(run, err);
	else
		ret = run_find_backbone(run, &versions->backbone, err);
	if (!ret && !run->cluster && run->options.head && !strcmp(run->options.head, BASE_HEAD))
		ret = vocabulary_applies(run->catalog, &versions->backbone, err);
	if (ret > 0)
		return error_set(
			err, -ENOTSUP,
			"the head '" BASE_HEAD "' is made from the vocabulary, and keeps no "
			"earlier versions: see 'ndpipe vocabulary show', 'use' and 'reset'");
	if (ret)
		return ret;
	return run_call_leader(run, &history_operation, &versions->request, &versions->history,
			       err);
}

int command_model_history(struct run *run, struct error *err)
{
	static const char *const columns[] = { "head",	      "version", "serving",  "published",
					       "trained",     "classes", "examples", "accuracy",
					       "mean_recall", "note",	 "split",    NULL };
	struct versions versions;
	int ret = list_versions(run, &versions, err);

	if (ret)
		return ret;
	if (!versions.history.count)
		log_note("no such head has been trained on %s with this fit: see 'ndpipe teach' "
			 "and 'ndpipe train'",
			 versions.history.model);
	return output_list(run->options.format, columns, history_describe(&versions.history), err);
}

/* The same for one head, which the request then names. */
static int list_one_head(struct run *run, struct versions *versions, struct error *err)
{
	const struct history *history = &versions->history;
	int ret = list_versions(run, versions, err);

	if (ret)
		return ret;
	if (!history->count)
		return error_set(err, -ENOENT, "no such head has been trained on %s with this fit",
				 history->model);
	versions->request.head = history->versions[0].head;
	if (strcmp(versions->request.head, history->versions[history->count - 1].head) != 0)
		return usage_error(err, "there are several heads: choose one with --head");
	return 0;
}

/* The last that was published before the serving one, or 0. */
static int previous_version(const struct history *history)
{
	int number = 0;

	for (size_t i = 0; i < history->count && !history->versions[i].serving; i++)
		if (history->versions[i].published)
			number = history->versions[i].number;
	return number;
}

/*
 * The versions are listed afresh, since a tuner asks the stores what they forgot before each job.
 */
static void warn_if_tainted(struct run *run, struct versions *versions, int number)
{
	struct history history = { 0 };

	if (run_call_leader(run, &history_operation, &versions->request, &history,
			    &(struct error){ 0 }))
		history = versions->history;
	for (size_t i = 0; i < history.count; i++)
		if (history.versions[i].number == number && history.versions[i].tainted)
			log_warning(
				"version %d learned from photos that have since been forgotten: to "
				"be rid of them, run 'ndpipe train --force%s' and then 'ndpipe "
				"gc'%s",
				number, run->cluster ? " --cluster DIR" : "",
				run->cluster ? " on each host" : "");
}

static int roll_back(struct run *run, struct versions *versions, int number, struct error *err)
{
	const char *head = versions->request.head;
	json_t *result = NULL;
	int ret;

	if (!number)
		return error_set(err, -ENOENT,
				 "the head '%s' has no earlier version that was published: see "
				 "'ndpipe model history'",
				 head);
	if (!run->cluster) {
		ret = version_let_serve(run->catalog, &versions->backbone, head, number, err);
		if (ret)
			return ret;
		warn_if_tainted(run, versions, number);
		return run_relabel(run, &versions->backbone, head, err);
	}
	ret = job_run(run->cluster,
		      json_pack("{ss ss si}", "kind", "rollback", "head", head, "version", number),
		      &result, err);
	if (!ret) {
		log_note("version %d of the head '%s' now serves", number, head);
		warn_if_tainted(run, versions, number);
		ret = run_report_session(run, result, err);
	}
	json_decref(result);
	return ret;
}

int command_model_rollback(struct run *run, struct error *err)
{
	const struct word_list *arguments = &run->options.arguments;
	struct versions versions;
	int64_t number = 0;
	int ret;

	if (arguments->count &&
	    setting_number(&number, &(struct setting){ .least = 1, .most = INT32_MAX },
			   arguments->words[0], err))
		return usage_error(err, "'%s' is no version's number", arguments->words[0]);
	ret = list_one_head(run, &versions, err);
	if (ret)
		return ret;
	return roll_back(run, &versions, (int)number ?: previous_version(&versions.history), err);
}

static int write_file(const char *path, struct slice file, struct error *err)
{
	struct draft draft;
	int ret = draft_open(&draft, path, err);

	if (ret)
		return ret;
	fwrite(file.data, 1, file.size, draft.stream);
	return draft_commit(&draft, err);
}

static int export_base(struct run *run, const char *path, struct error *err)
{
	struct bytes file = { 0 };
	struct weights weights;
	int ret = run_open_labeller(run, NULL, err);

	if (ret)
		return ret;
	if (model_has_text(run->labeller->model))
		return error_set(err, -ENOTSUP,
				 "the vocabulary scores regions too, so it is no linear head that "
				 "could be exported: 'ndpipe vocabulary show' prints its labels");
	if (!run->labeller->base.class_count)
		return error_set(err, -ENOENT, "%s has no head of its own",
				 run->labeller->backbone.model);
	weights = (struct weights){ .head = &run->labeller->loaded.head,
				    .stored = &run->labeller->base,
				    .model = run->labeller->backbone.model };
	ret = weights_pack(&file, &weights, err);
	if (!ret)
		ret = write_file(path, bytes_slice(&file), err);
	bytes_release(&file);
	return ret;
}

/* In a cluster the tuner makes the file, since this host may not have the model. */
int command_model_export(struct run *run, struct error *err)
{
	const char *path = run->options.arguments.words[0], *head = run->options.head;
	struct versions versions;
	struct packed file = { 0 };
	int ret;

	if (!run->options.cluster && head && !strcmp(head, BASE_HEAD))
		return export_base(run, path, err);
	ret = list_one_head(run, &versions, err);
	versions.request.version = (int)run->options.version;
	if (!ret)
		ret = run_call_leader(run, &head_export_operation, &versions.request, &file, err);
	if (ret == ERROR_NEEDS_MODEL && !run->cluster) {
		ret = run_open_labeller(run, NULL, err);
		if (!ret)
			ret = run_call_leader(run, &head_export_operation, &versions.request, &file,
					      err);
	}
	if (ret)
		return ret;
	return write_file(path, file.bytes, err);
}
