// SPDX-License-Identifier: MIT
/* ndpipe eval */
#include "base/log.h"
#include "tools/ndpipe/dispatch.h"
#include "ops/evaluation.h"
#include "ops/scores.h"

static int check_usage(const struct options *options, struct error *err)
{
	if (!options->csv == !options->arguments.count)
		return usage_error(err, "eval needs one of DIR and --csv FILE");
	return 0;
}

static int print_metrics(struct run *run, const struct metrics *metrics, size_t refused,
			 struct error *err)
{
	const struct tally *tally = &metrics->tally;
	json_t *object;

	if (!tally->overall.photos)
		return error_set(err, ERROR_NOTHING_THERE, "there is no labelled photo to test on");
	object = json_pack("{ss so sI so so sI so so}", "head", metrics->head, "version",
			   metrics->version < 0 ? json_null() : json_integer(metrics->version),
			   "photos", (json_int_t)tally->overall.photos, "accuracy",
			   scores_share(tally_share(tally->overall)), "mean_recall",
			   scores_share(tally_mean_recall(tally)), "abstained",
			   (json_int_t)metrics->abstained, "classes",
			   scores_by_class(tally, metrics->names), "confusions",
			   scores_confusions(tally, metrics->names));
	return output_object(run->options.format, object, err) ?: run_outcome(run, refused);
}

static int gather(struct run *run, struct label_list *label_list, struct error *err)
{
	const struct options *options = &run->options;
	char folder[PATH_MAX];

	if (options->csv)
		return label_list_load_csv(label_list, options->csv, err) ?:
			gather_listed(run_context(run), label_list, err);
	return path_absolute(folder, options->arguments.words[0], err) ?:
		gather_folders(run_context(run), label_list, folder, &options->filter, err);
}

int command_eval(struct run *run, struct error *err)
{
	struct label_list label_list = { 0 };
	struct metrics metrics = { 0 };
	struct evaluation *evaluation = NULL;
	int ret = check_usage(&run->options, err) ?: run_open_labeller(run, NULL, err);

	ret = ret ?:
		    evaluation_open(&evaluation, run_context(run), run->options.head ?: DEFAULT_HEAD,
				    err);
	ret = ret ?: gather(run, &label_list, err);
	ret = ret ?: evaluation_run(evaluation, &label_list, &metrics, err);
	ret = ret ?: print_metrics(run, &metrics, label_list.refused, err);
	metrics_release(&metrics);
	evaluation_close(evaluation);
	label_list_release(&label_list);
	return ret;
}

static int check_result(const json_t *result, struct error *err)
{
	return metrics_check(json_object_get(result, "marks"), err);
}

static int merge_results(struct metrics *metrics, const json_t *results, struct error *err)
{
	json_t *list = json_array();
	int ret = 0;

	for (size_t i = 0; !ret && i < json_array_size(results); i++)
		if (json_array_append(list, json_object_get(json_array_get(results, i), "marks")))
			ret = error_memory(err);
	ret = ret ?: metrics_merge(metrics, list, err);
	if (!ret && metrics->version < 0)
		log_warning("the stores serve different versions of the head '%s': see 'ndpipe "
			    "status --cluster'",
			    metrics->head);
	json_decref(list);
	return ret;
}

int command_eval_across(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct peer_group peer_group = { 0 };
	struct dispatch dispatch = {
		.peer_group = &peer_group,
		.evaluation = true,
		.options.head = options->head,
		.origin = options->csv ? LABEL_ITEMS_LISTED : LABEL_ITEMS_IN_FOLDERS,
		.label_list.hosts = true,
		.check = check_result,
	};
	struct metrics metrics = { 0 };
	int ret = check_usage(options, err);

	if (!ret)
		ret = options->csv ?
			label_list_load_csv(&dispatch.label_list, options->csv, err) :
			path_absolute(dispatch.folder, options->arguments.words[0], err);
	ret = ret ?: peer_group_open(&peer_group, run, ROLE_STORE, err);
	ret = ret ?: dispatch_run(&dispatch, err);
	ret = ret ?: merge_results(&metrics, dispatch.results, err);
	if (!ret)
		ret = print_metrics(
			run, &metrics,
			dispatch.label_list.refused + dispatch_sum(&dispatch, "refused"), err);
	metrics_release(&metrics);
	dispatch_release(&dispatch);
	return peer_group_close(&peer_group, ret, err);
}
