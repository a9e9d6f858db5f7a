// SPDX-License-Identifier: MIT
#include "command.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "image/format.h"
#include "ingest/base_head.h"
#include "compact/copies_suit_model.h"
#include "ingest/photo_sample.h"
#include "source/file/file_source.h"
#include "ops/common_types.h"
#include "terminal.h"

int run_open_catalog(struct run *run, enum catalog_mode mode, struct error *err)
{
	char folder[PATH_MAX];
	int ret;

	if (run->catalog && catalog_exists(run->catalog))
		return mode == CATALOG_PEEK ? 0 : catalog_check_writable(run->catalog, err);
	catalog_close(run->catalog);
	run->catalog = NULL;
	ret = catalog_locate(folder, run->options.state, err);
	if (ret)
		return ret;
	return catalog_open(&run->catalog, folder, mode, err);
}

int run_open_cluster(struct run *run, struct error *err)
{
	struct cluster_options options = { .folder = run->options.cluster, .module = true };

	return run->cluster ? 0 : cluster_open(&run->cluster, &options, err);
}

int run_open_labeller(struct run *run, const char *model, struct error *err)
{
	struct model_choice choice = {
		.model = model ?: run->options.model,
		.fit = run->options.fit + 1,
		.progress = progress_download,
		.int8 = run->options.recalibrate ? INT8_ANEW :
						   int8_choice_of(run->options.precision),
		.copies = run->options.copies,
	};
	int ret;

	ret = run_open_catalog(run, CATALOG_PEEK, err);
	if (ret)
		return ret;
	return labeller_open(&run->labeller, run->catalog, &choice, err);
}

struct sample_source run_samples(const struct run *run, const struct word_list *roots)
{
	struct catalog_context ctx = { .catalog = run->catalog,
				       .source = local_source(),
				       .limits = run_decode_limits(run),
				       .file_size_limit = run->options.max_file_size };
	struct sample_source source =
		sample_source_make(&ctx, (struct thread_pool){ .threads = run_threads(run) });

	source.roots = *roots;
	source.filter = run->options.filter;
	return source;
}

int run_adapt(struct run *run, const struct word_list *roots, struct error *err)
{
	struct sample_source source = run_samples(run, roots);
	struct labeller *labeller = run->labeller;
	struct copy_use use;
	int ret = 0;

	if (run->copying != COPYING_ONLY && !labeller->backbone.id)
		ret = copies_choose_for_model(&use, run->catalog, &labeller->loaded,
					      labeller->copies, &source.sampler, err);
	if (ret > 0)
		ret = labeller_use_copies(labeller, run->catalog, &use, err);

	if (!ret)
		ret = labeller_calibrate(run->labeller, &source, 1, err);
	if (ret || !run->labeller->backbone.int8)
		return ret;
	return run_add_stats(
		run,
		json_pack("{so}", "int8",
			  int8_agreement_describe(&run->labeller->loaded.calibration.agreement)),
		err);
}

/*
 * Open the catalog, and the labeller too if the options lead to other features than its default's.
 */
static int open_choice(struct run *run, bool *chosen, struct error *err)
{
	enum int8_choice int8 = int8_choice_of(run->options.precision);
	struct backbone usual = { 0 };
	int ret = run_open_catalog(run, CATALOG_PEEK, err);

	if (!ret && int8)
		ret = backbone_find_default(run->catalog, &usual, err);
	*chosen = run->options.model || run->options.fit >= 0 || run->options.copies ||
		(int8 && (int8 == INT8_ON) != usual.int8);
	return ret < 0 || !*chosen ? MIN(ret, 0) : run_open_labeller(run, NULL, err);
}

int run_choose_view(struct run *run, struct view_request *request, struct error *err)
{
	struct catalog_counts counts;
	struct backbone backbone;
	bool chosen;
	int ret;

	*request = (struct view_request){ .head = run->options.head };
	if (run->options.cluster)
		return 0;
	ret = open_choice(run, &chosen, err);
	if (ret)
		return ret;
	base_heads_rescore_all(run->catalog, 0);
	if (chosen) {
		request->backbone = run->labeller->backbone.key;
		ret = backbone_find(run->catalog, &backbone, &request->backbone, err);
	} else {
		ret = backbone_find_default(run->catalog, &backbone, err);
	}
	if (ret)
		return MIN(ret, 0);
	if (chosen) {
		log_note("the catalog has nothing from %s with this fit and precision: "
			 "run 'ndpipe label' with the same options",
			 run->labeller->backbone.model);
		return 0;
	}
	ret = catalog_count(run->catalog, &counts, err);
	if (!ret)
		log_note("the catalog in %s %s: run 'ndpipe label FOLDER' first",
			 catalog_folder(run->catalog), counts.photos ? "has no model" : "is empty");
	return ret;
}

int run_open_view(struct run *run, struct error *err)
{
	struct view_request request;
	int ret = run_choose_view(run, &request, err);

	if (ret)
		return ret;
	ret = catalog_begin_read(run->catalog, err);
	if (ret)
		return ret;
	return view_open(&run->view, run->catalog,
			 digest_is_zero(&request.backbone) ? NULL : &request.backbone, request.head,
			 err);
}

int run_find_backbone(struct run *run, struct backbone *backbone, struct error *err)
{
	bool chosen;
	int ret = open_choice(run, &chosen, err);

	if (!ret)
		ret = chosen ?
			backbone_find(run->catalog, backbone, &run->labeller->backbone.key, err) :
			backbone_find_default(run->catalog, backbone, err);
	return ret ? MIN(ret, 0) :
		     error_set(err, -ENOENT,
			       "the catalog in %s has no photos%s: run 'ndpipe teach' or 'ndpipe "
			       "label' first",
			       catalog_folder(run->catalog),
			       chosen ? " from that model, fit and precision" : "");
}

int run_threads(const struct run *run)
{
	return (int)run->options.threads ?: thread_cpu_count();
}

int check_output_file(const char *path, struct error *err)
{
	static const char *const catalog_starts[] = { "SQLite format", "NDPFEAT", "NDPCOPY" };
	char start[FORMAT_SNIFF_SIZE] = "";
	bool precious;
	size_t size;
	int fd = file_open_regular(path, &size, err);

	if (fd < 0)
		return 0;
	size = MIN(size, sizeof(start));
	precious = file_read_at(fd, start, size, 0) || format_judge_name(path) == NAME_PHOTO ||
		format_sniff((const uint8_t *)start, size) != FORMAT_NONE ||
		!strncmp(path_name(path), CATALOG_DATABASE, strlen(CATALOG_DATABASE));
	close(fd);
	for (size_t i = 0; i < ARRAY_SIZE(catalog_starts); i++)
		precious |= !strncmp(start, catalog_starts[i], strlen(catalog_starts[i]));
	return precious ?
		usage_error(err, "%s is a photo or a part of a catalog, and would be overwritten",
			    path) :
		0;
}

int run_resolve_paths(struct run *run, struct error *err)
{
	char path[PATH_MAX];

	run->paths = calloc(run->options.arguments.count + 1, sizeof(*run->paths));
	if (!run->paths)
		return error_memory(err);
	for (size_t i = 0; i < run->options.arguments.count; i++) {
		int ret = path_absolute(path, run->options.arguments.words[i], err);

		if (ret)
			return ret;
		run->paths[i] = strdup(path);
		if (!run->paths[i])
			return error_memory(err);
	}
	return 0;
}

int run_check_paths(struct run *run, struct error *err)
{
	int ret = run_resolve_paths(run, err);
	struct stat info;
	int64_t known = 0;

	if (!ret)
		ret = run_open_catalog(run, CATALOG_PEEK, err);
	for (char **path = run->paths; !ret && !known && *path; path++) {
		if (!lstat(*path, &info) || errno != ENOENT)
			return 0;
		ret = photos_count_within(run->catalog, *path, &known, err);
	}
	return ret || known || !*run->paths ? ret : error_code(err, -ENOENT, "%s", run->paths[0]);
}

struct decode_settings run_decode_limits(const struct run *run)
{
	return (struct decode_settings){
		.pixel_limit = run->options.max_pixels,
		.seconds_limit = (int)run->options.max_seconds,
	};
}

int run_add_stats(struct run *run, json_t *fields, struct error *err)
{
	run->more_stats = run->more_stats ?: json_object();
	return json_object_update_new(run->more_stats, fields) ? error_memory(err) : 0;
}

void run_begin_rows(struct run *run)
{
	if (!run->has_header && run->options.cluster)
		rows_begin_hosted(stdout, run->options.format);
	else if (!run->has_header)
		rows_begin(stdout, run->options.format);
	run->has_header = true;
}

int run_outcome(const struct run *run, size_t refused)
{
	if (refused)
		log_warning("refused %s of them, as named above", text_number(refused));
	return run->counts.unreachable ? EXIT_INCOMPLETE : refused ? EXIT_SKIPPED : EXIT_DONE;
}

void run_release(struct run *run)
{
	for (size_t i = 0; run->paths && run->paths[i]; i++)
		free(run->paths[i]);
	free(run->paths);
	json_decref(run->more_stats);
	view_close(&run->view);
	labeller_close(run->labeller);
	device_close(&run->device);
	catalog_close(run->catalog);
	cluster_close(run->cluster);
	options_release(&run->options);
}
