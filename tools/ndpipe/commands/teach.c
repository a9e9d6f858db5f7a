// SPDX-License-Identifier: MIT
/* ndpipe teach */
#include "ops/teach/teach.h"

#include <unistd.h>

#include "base/text.h"
#include "catalog/taught_labels.h"
#include "cluster/label_routing.h"
#include "image/format.h"
#include "tools/ndpipe/hosts.h"

static int check_usage(const struct options *options, struct error *err)
{
	int sources =
		!!options->folders + !!options->csv + !!options->xmp + !!options->arguments.count;

	if (sources != 1 || options->arguments.count == 1)
		return usage_error(err,
				   "teach needs one of LABEL PHOTO..., --folders DIR, --csv FILE "
				   "and --xmp DIR");
	if (options->remove && (options->replace || options->negative))
		return usage_error(err, "--remove goes with neither --replace nor --not");
	if (options->arguments.count &&
	    taught_check_label(text_trim(options->arguments.words[0]), err))
		return EXIT_USAGE;
	if (options->arguments.count &&
	    format_judge_name(options->arguments.words[0]) == NAME_PHOTO &&
	    (!access(options->arguments.words[0], F_OK) ||
	     (options->cluster && strchr(options->arguments.words[0], '/'))))
		return usage_error(err, "%s is a photo: give the label first",
				   options->arguments.words[0]);
	return options->head && head_check_name(options->head, err) ? EXIT_USAGE : 0;
}

/* @folder is room for the path of --folders or --xmp. */
static int read_labels(const struct options *options, struct label_source *labels,
		       char folder[PATH_MAX], struct error *err)
{
	char path[PATH_MAX];
	struct label_item item = { .path = path };
	int ret;

	if (options->folders || options->xmp) {
		labels->origin = options->folders ? LABELS_IN_FOLDERS : LABELS_IN_SIDECARS;
		labels->folder = folder;
		return path_absolute(folder, options->folders ?: options->xmp, err);
	}
	if (options->csv)
		return label_list_load_csv(&labels->list, options->csv, err);
	item.label = text_trim(options->arguments.words[0]);
	for (size_t i = 1; i < options->arguments.count; i++) {
		ret = path_absolute(path, options->arguments.words[i], err);
		if (ret)
			return ret;
		ret = label_list_add(&labels->list, &item, err);
		if (ret)
			return ret;
	}
	return 0;
}

int command_teach(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct teach_request request = {
		.labels = { .list.hosts = options->cluster, .filter = &options->filter },
		.options = { .head = options->head,
			     .group = options->group,
			     .replace = options->replace,
			     .negative = options->negative,
			     .remove = options->remove,
			     .keywords = options->xmp },
	};
	struct teach_result result;
	struct label_call call = { .operation = &teach_operation,
				   .labels = &request.labels,
				   .purpose = options->remove ? LABELS_TO_REMOVE : LABELS_TO_TEACH,
				   .result = &result };
	struct peer_group peer_group = { 0 };
	char folder[PATH_MAX];
	int ret;

	ret = check_usage(options, err);
	if (ret)
		goto out;
	ret = read_labels(options, &request.labels, folder, err);
	if (ret)
		goto out;
	ret = peer_group_open(&peer_group, run, ROLE_STORE, err);
	if (ret)
		goto out;
	ret = peer_group_route_labels(&peer_group, &call, err);
	run->counts = peer_group_counts(&peer_group);
	if (ret)
		goto out;
	result.refused += request.labels.list.refused;
	run->counts.skipped = result.refused;
	ret = output_struct(options->format, &teach_result_type, &result, err);
	if (!ret)
		ret = run_outcome(run, result.refused);
out:
	label_list_release(&request.labels.list);
	return peer_group_close(&peer_group, ret, err);
}
