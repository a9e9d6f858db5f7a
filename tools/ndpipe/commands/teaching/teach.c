// SPDX-License-Identifier: MIT
/* ndpipe teach */
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/teaching/new_batch.h"
#include "image/format.h"
#include "ops/teach/default_kinds.h"
#include "tools/ndpipe/send_labels.h"

static int count_sources(const struct options *options)
{
	return !!options->folders + !!options->csv + !!options->xmp + !!options->arguments.count;
}

static bool qualifies_labels(const struct options *options)
{
	return options->replace || options->negative || options->remove || options->group;
}

static int check_teach_usage(const struct options *options, struct error *err)
{
	size_t count = options->arguments.count;
	char *first = count ? options->arguments.words[0] : NULL;
	bool only_kind =
		options->kind >= 0 && !count_sources(options) && !qualifies_labels(options);

	if (!only_kind && (count_sources(options) != 1 || count == 1))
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

/* Read the labels, and settle what all stores must agree on. */
static int prepare_request(struct run *run, struct teach_request *request, struct error *err)
{
	const struct options *options = &run->options;
	int ret = 0;

	if (count_sources(options))
		ret = read_labels(run, &request->labels, options->folders ?: options->xmp, err);
	else if (!options->cluster)
		ret = run_open_catalog(run, CATALOG_CREATE, err);
	if (ret)
		return ret;
	run_sign_batch(&request->options.batch);
	ret = default_kinds_choose(&request->options, &request->labels, options->csv, &run->pool,
				   err);
	if (ret)
		return ret;
	ret = run_open_peer_group(run, ROLE_STORE, err);
	if (ret)
		return ret;
	return peer_group_prepare_teaching(&run->peer_group, &request->options, err);
}

static void explain_kinds(const struct teach_options *options, const struct word_list *new_heads)
{
	for (size_t i = 0; i < options->default_count; i++) {
		const struct default_kind *usual = &options->defaults[i];
		bool tags = usual->kind == HEAD_KIND_TAGS;

		if (word_list_has(new_heads, usual->head))
			log_note(
				"the new head '%s' has %s; for %s, use 'teach --kind %s --head %s'",
				usual->head,
				tags ? "tags, any number a photo" : "classes, one a photo",
				tags ? "one label a photo" : "any number of labels",
				tags ? "classes" : "tags", usual->head);
	}
}

static int teach(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	struct teach_request request = {
		.options = { .head = options->head,
			     .group = options->group,
			     .replace = options->replace,
			     .negative = options->negative,
			     .remove = options->remove,
			     .keywords = options->xmp,
			     .kind = options->kind + 1 },
	};
	struct teach_result result = { 0 };
	struct teach_counts *counts = &result.counts;
	struct label_call call = { .operation = &teach_operation,
				   .labels = &request.labels,
				   .purpose = options->remove ? LABELS_TO_REMOVE : LABELS_TO_TEACH,
				   .to_every_store = request.options.kind,
				   .result = &result };
	int ret = check_teach_usage(options, err);

	if (!ret)
		ret = prepare_request(run, &request, err);
	if (!ret)
		ret = send_labels(run, &call, &counts->refused, err);
	label_list_release(&request.labels.list);
	if (!ret && result.batch)
		ret = run_add_stats(run, json_pack("{sI}", "batch", (json_int_t)result.batch), err);
	if (ret)
		return ret;
	run->counts.skipped = counts->refused;
	explain_kinds(&request.options, &result.new_heads);
	ret = output_struct(options->format, &teach_counts_type, counts, err);
	if (ret)
		return ret;
	return conclude_labels(run, counts->refused);
}

int command_teach(struct run *run, struct error *err)
{
	const struct options *options = &run->options;

	if (!options->history && !options->undo)
		return teach(run, err);
	if (options->history == options->undo || options->kind >= 0 || qualifies_labels(options) ||
	    options->folders || options->csv || options->xmp)
		return usage_error(err,
				   "--history and --undo each go with no other way of teaching");
	if (options->head && head_check_name(options->head, err))
		return EXIT_USAGE;
	return options->history ? teach_print_history(run, err) : teach_undo(run, err);
}
