// SPDX-License-Identifier: MIT
/* ndpipe eval */
#include "ops/teach/eval.h"

#include "base/log.h"
#include "cluster/label_routing.h"
#include "ops/scores.h"
#include "tools/ndpipe/hosts.h"

static int print_result(enum output_format format, const char *head,
			const struct eval_result *result, struct error *err)
{
	const struct tally *tally = &result->tally;
	json_t *object;

	if (!tally->overall.photos)
		return error_set(err, ERROR_NOTHING_THERE, "there is no labelled photo to test on");
	if (result->version < 0)
		log_warning("the stores serve different versions of the head '%s': see 'ndpipe "
			    "status --cluster'",
			    head);
	object = json_pack("{ss so sI so so sI so so}", "head", head, "version",
			   result->version < 0 ? json_null() : json_integer(result->version),
			   "photos", (json_int_t)tally->overall.photos, "accuracy",
			   scores_share(tally_share(tally->overall)), "mean_recall",
			   scores_share(tally_mean_recall(tally)), "abstained",
			   (json_int_t)result->abstained, "classes",
			   scores_by_class(tally, result->names), "confusions",
			   scores_confusions(tally, result->names));
	return output_object(format, object, err);
}

int command_eval(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	char folder[PATH_MAX];
	struct eval_request request = {
		.labels = { .origin = options->csv ? LABELS_LISTED : LABELS_IN_FOLDERS,
			    .folder = options->csv ? NULL : folder,
			    .list.hosts = options->cluster,
			    .filter = &options->filter },
		.head = options->head ?: DEFAULT_HEAD,
	};
	struct eval_result result;
	struct label_call call = { .operation = &eval_operation,
				   .labels = &request.labels,
				   .purpose = LABELS_TO_EVALUATE,
				   .head = request.head,
				   .result = &result };
	struct peer_group peer_group = { 0 };
	int ret;

	if (!options->csv == !options->arguments.count)
		return usage_error(err, "eval needs one of DIR and --csv FILE");
	if (options->csv)
		ret = label_list_load_csv(&request.labels.list, options->csv, err);
	else
		ret = path_absolute(folder, options->arguments.words[0], err);
	if (!ret && !options->cluster)
		ret = run_open_labeller(run, NULL, err);
	if (ret)
		goto out;
	ret = peer_group_open(&peer_group, run, ROLE_STORE, err);
	if (ret)
		goto out;
	ret = peer_group_route_labels(&peer_group, &call, err);
	run->counts = peer_group_counts(&peer_group);
	if (ret)
		goto out;
	ret = print_result(options->format, request.head, &result, err);
	if (!ret)
		ret = run_outcome(run, result.refused + request.labels.list.refused);
out:
	label_list_release(&request.labels.list);
	return peer_group_close(&peer_group, ret, err);
}
