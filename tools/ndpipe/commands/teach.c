// SPDX-License-Identifier: MIT
/* ndpipe teach and suggest */
#include "ops/teach.h"

#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/taught_labels.h"
#include "tools/ndpipe/dispatch.h"
#include "image/format.h"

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

/* Those that the arguments or a CSV give. */
static int list_label_items(const struct options *options, struct label_list *label_list,
			    struct error *err)
{
	char path[PATH_MAX];
	struct label_item label_item = { path };
	int ret = options->csv ? label_list_load_csv(label_list, options->csv, err) : 0;

	for (size_t i = 1; !ret && i < options->arguments.count; i++) {
		label_item.label = text_trim(options->arguments.words[0]);
		ret = path_absolute(path, options->arguments.words[i], err) ?:
			label_list_add(label_list, &label_item, err);
	}
	return ret;
}

static struct teach_options choose_manner(const struct options *options)
{
	return (struct teach_options){
		.head = options->head,
		.group = options->group,
		.replace = options->replace,
		.negative = options->negative,
		.remove = options->remove,
		.keywords = options->xmp,
	};
}

static int print_counts(struct run *run, const struct teach_counts *counts, size_t refused,
			struct error *err)
{
	run->counts.skipped = refused;
	return output_object(run->options.format, teach_describe(counts, refused), err) ?:
		run_outcome(run, refused);
}

static int gather(struct run *run, struct label_list *label_list, struct error *err)
{
	const struct options *options = &run->options;
	const char *given = options->folders ?: options->xmp;
	char folder[PATH_MAX];
	int ret = given ? path_absolute(folder, given, err) :
			  list_label_items(options, label_list, err);

	ret = ret ?: run_open_catalog(run, CATALOG_PEEK, err);
	if (ret || (!given && options->remove))
		return ret;
	if (options->folders)
		return gather_folders(run_context(run), label_list, folder, &options->filter, err);
	return given ? gather_sidecars(run_context(run), label_list, folder, err) :
		       gather_listed(run_context(run), label_list, err);
}

int command_teach(struct run *run, struct error *err)
{
	struct teach_options manner = choose_manner(&run->options);
	struct label_list label_list = { 0 };
	struct teach_counts counts;
	int ret;

	run->ctx.revives = run->options.remove ? NULL : &(struct revival){ .only = NULL };
	ret = check_usage(&run->options, err) ?: gather(run, &label_list, err);
	ret = ret ?: teach_label_items(run_context(run), &label_list, &manner, &counts, err);
	ret = ret ?: print_counts(run, &counts, label_list.refused, err);
	label_list_release(&label_list);
	return ret;
}

int command_teach_across(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	const char *given = options->folders ?: options->xmp;
	struct peer_group peer_group = { 0 };
	struct dispatch dispatch = { &peer_group, .options = choose_manner(options),
				     .label_list.hosts = true };
	int ret = check_usage(options, err);

	if (given)
		dispatch.origin =
			options->folders ? LABEL_ITEMS_IN_FOLDERS : LABEL_ITEMS_IN_SIDECARS;
	if (!ret)
		ret = given ? path_absolute(dispatch.folder, given, err) :
			      list_label_items(options, &dispatch.label_list, err);
	ret = ret ?: peer_group_open(&peer_group, run, ROLE_STORE, err);
	ret = ret ?: dispatch_run(&dispatch, err);
	if (!ret) {
		struct teach_counts counts = { dispatch_sum(&dispatch, "taught"),
					       dispatch_sum(&dispatch, "removed"),
					       dispatch_sum(&dispatch, "unchanged") };

		ret = print_counts(run, &counts,
				   dispatch.label_list.refused + dispatch_sum(&dispatch, "refused"),
				   err);
	}
	dispatch_release(&dispatch);
	return peer_group_close(&peer_group, ret, err);
}
