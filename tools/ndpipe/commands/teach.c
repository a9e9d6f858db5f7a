// SPDX-License-Identifier: MIT
/* ndpipe teach */
#include <unistd.h>

#include "base/text.h"
#include "catalog/taught_labels.h"
#include "image/format.h"
#include "ops/teach/teach.h"
#include "tools/ndpipe/send_labels.h"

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
		ret = read_labels(run, &request.labels, options->folders ?: options->xmp, err);
	if (!ret)
		ret = send_labels(run, &call, &result.refused, err);
	label_list_release(&request.labels.list);
	if (ret)
		return ret;
	run->counts.skipped = result.refused;
	ret = output_struct(options->format, &teach_result_type, &result, err);
	if (ret)
		return ret;
	return conclude_labels(run, result.refused);
}
