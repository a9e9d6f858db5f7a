// SPDX-License-Identifier: MIT
/* ndpipe teach and eval, which both bring labels to the hosts that have their photos */
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "cluster/label_routing.h"
#include "image/format.h"
#include "ops/scores.h"
#include "ops/teach/eval.h"
#include "ops/teach/teach.h"
#include "tools/ndpipe/hosts.h"

/* From @folder unless that is NULL, or else from --csv or LABEL PHOTO... */
static int read_labels(struct run *run, struct label_source *labels, const char *folder,
		       struct error *err)
{
	const struct options *options = &run->options;
	char path[PATH_MAX];
	struct label_item item = { .path = path };
	int ret = 0;

	labels->list.hosts = options->cluster;
	labels->filter = &options->filter;
	if (folder) {
		ret = path_absolute(path, folder, err);
		if (ret)
			return ret;
		labels->origin = options->xmp ? LABELS_IN_SIDECARS : LABELS_IN_FOLDERS;
		labels->folder = pool_copy_text(&run->pool, path);
		return labels->folder ? 0 : error_memory(err);
	}
	if (options->csv)
		return label_list_load_csv(&labels->list, options->csv, err);
	item.label = text_trim(options->arguments.words[0]);
	for (size_t i = 1; !ret && i < options->arguments.count; i++) {
		ret = path_absolute(path, options->arguments.words[i], err);
		if (!ret)
			ret = label_list_add(&labels->list, &item, err);
	}
	return ret;
}

/* Read the labels of @call, and send them to the hosts. Those that none takes add to *@refused. */
static int send_labels(struct run *run, const struct label_call *call, const char *folder,
		       uint64_t *refused, struct error *err)
{
	int ret = read_labels(run, call->labels, folder, err);

	if (!ret && call->purpose == LABELS_TO_EVALUATE && !run->options.cluster)
		ret = run_open_labeller(run, NULL, err);
	if (!ret)
		ret = run_open_peer_group(run, ROLE_STORE, err);
	if (!ret)
		ret = peer_group_route_labels(&run->peer_group, call, err);
	run->counts = peer_group_counts(&run->peer_group);
	*refused += call->labels->list.refused;
	label_list_release(&call->labels->list);
	return ret;
}

static int conclude(const struct run *run, uint64_t refused)
{
	if (refused)
		log_warning("refused %s of them, as named above", text_number(refused));
	return run_outcome(run, refused);
}

static int check_teach_usage(const struct options *options, struct error *err)
{
	size_t count = options->arguments.count;
	char *first = count ? options->arguments.words[0] : NULL;

	if (!!options->folders + !!options->csv + !!options->xmp + !!count != 1 || count == 1)
		return usage_error(err,
				   "teach needs one of LABEL PHOTO..., --folders DIR, --csv FILE "
				   "and --xmp DIR");
	if (options->remove && (options->replace || options->negative))
		return usage_error(err, "--remove goes with neither --replace nor --not");
	if (first && taught_check_label(text_trim(first), err))
		return EXIT_USAGE;
	if (first && format_judge_name(first) == NAME_PHOTO &&
	    (!access(first, F_OK) || (options->cluster && strchr(first, '/'))))
		return usage_error(err, "%s is a photo: give the label first", first);
	return options->head && head_check_name(options->head, err) ? EXIT_USAGE : 0;
}

int command_teach(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct teach_request request = {
		.options = { .head = options->head,
			     .group = options->group,
			     .replace = options->replace,
			     .negative = options->negative,
			     .remove = options->remove,
			     .keywords = options->xmp },
	};
	struct teach_result result = { 0 };
	struct label_call call = { .operation = &teach_operation,
				   .labels = &request.labels,
				   .purpose = options->remove ? LABELS_TO_REMOVE : LABELS_TO_TEACH,
				   .result = &result };
	int ret = check_teach_usage(options, err);

	if (!ret)
		ret = send_labels(run, &call, options->folders ?: options->xmp, &result.refused,
				  err);
	if (ret)
		return ret;
	run->counts.skipped = result.refused;
	ret = output_struct(options->format, &teach_result_type, &result, err);
	if (ret)
		return ret;
	return conclude(run, result.refused);
}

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
	ret = send_labels(run, &call, folder, &result.refused, err);
	if (!ret)
		ret = print_evaluation(options->format, request.head, &result, err);
	if (ret)
		return ret;
	return conclude(run, result.refused);
}
