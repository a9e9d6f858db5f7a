// SPDX-License-Identifier: MIT
/* ndpipe eval */
#include "ops/teach/eval.h"

#include "base/log.h"
#include "ops/scores.h"
#include "tools/ndpipe/send_labels.h"

static int print_evaluation(enum output_format format, const char *head,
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
	const char *folder = options->arguments.count ? options->arguments.words[0] : NULL;
	struct eval_request request = { .head = options->head ?: DEFAULT_HEAD };
	struct eval_result result = { 0 };
	struct label_call call = { .operation = &eval_operation,
				   .labels = &request.labels,
				   .purpose = LABELS_TO_EVALUATE,
				   .head = request.head,
				   .result = &result };
	int ret;

	if (!options->csv == !folder)
		return usage_error(err, "eval needs one of DIR and --csv FILE");
	ret = read_labels(run, &request.labels, folder, err);
	if (!ret)
		ret = send_labels(run, &call, &result.refused, err);
	label_list_release(&request.labels.list);
	if (!ret)
		ret = print_evaluation(options->format, request.head, &result, err);
	if (ret)
		return ret;
	return conclude_labels(run, result.refused);
}
