// SPDX-License-Identifier: MIT
#include "command.h"

#include <fnmatch.h>
#include <pwd.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/thread.h"
#include "catalog/service.h"
#include "compact/copies_suit_model.h"
#include "image/format.h"
#include "ingest/base_head.h"
#include "ingest/photo_sample.h"
#include "terminal.h"

/*
 * A command on an agent's catalog uses that agent's models. So does root when it names no catalog,
 * since it may be fetching them for a service that has never started.
 */
static void share_agents_models(const struct run *run, const char *folder)
{
	const char *named = run->options.state ?: getenv("NDPIPE_STATE");
	char cache[PATH_MAX];
	struct error ignored;

	if (!path_format(cache, &ignored, "%s/" AGENT_CACHE "/huggingface", folder) &&
	    !access(cache, F_OK))
		hub_share_agents_cache(folder);
	else if (path_within(folder, SERVICE_STATE) || (!geteuid() && !(named && *named)))
		hub_share_agents_cache(SERVICE_STATE);
}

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
	share_agents_models(run, folder);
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
		.pool.threads = run_threads(run),
		.word_progress = progress_words,
	};
	int ret;

	if (run->labeller)
		return 0;
	ret = run_open_catalog(run, CATALOG_PEEK, err);
	if (ret)
		return ret;
	return labeller_open(&run->labeller, run->catalog, &choice, err);
}

struct sample_source run_samples(struct run *run, const struct word_list *roots)
{
	struct thread_pool pool = { .threads = run_threads(run) };
	struct sample_source source = sample_source_make(run_context(run), pool);

	source.roots = *roots;
	source.filter = run->options.filter;
	return source;
}

int run_adapt(struct run *run, const struct word_list *roots, struct error *err)
{
	struct sample_source source = run_samples(run, roots);
	struct labeller *labeller = run->labeller;
	struct copy_use use;
	json_t *agreement;
	int ret = 0;

	if (run->copying != COPYING_ONLY && !labeller->backbone.id)
		ret = copies_choose_for_model(&use, run->catalog, &labeller->loaded,
					      labeller->copies, &source.sampler, err);
	if (ret > 0)
		ret = labeller_use_copies(labeller, run->catalog, &use, err);

	if (!ret)
		ret = labeller_calibrate(labeller, &source, 1, err);
	if (ret || !labeller->backbone.int8)
		return ret;
	agreement = int8_agreement_describe(&labeller->loaded.calibration.agreement);
	return run_add_stats(run, json_pack("{so}", "int8", agreement), err);
}

/*
 * Open the catalog, and find there the backbone that the options lead to. If they have @chosen
 * other features than the default's, this opens the labeller too. Returns 1, or 0 if there is none.
 */
static int find_backbone(struct run *run, struct backbone *backbone, bool *chosen,
			 struct error *err)
{
	const struct options *options = &run->options;
	enum int8_choice int8 = int8_choice_of(options->precision);
	int ret = run_open_catalog(run, CATALOG_PEEK, err);

	*backbone = (struct backbone){ 0 };
	if (!ret)
		ret = backbone_find_default(run->catalog, backbone, err);
	*chosen = options->model || options->fit >= 0 || options->copies ||
		(int8 && (int8 == INT8_ON) != backbone->int8);
	if (ret < 0 || !*chosen)
		return ret;
	ret = run_open_labeller(run, NULL, err);
	if (ret)
		return ret;
	return backbone_find(run->catalog, backbone, &run->labeller->backbone.key, err);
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
	ret = find_backbone(run, &backbone, &chosen, err);
	if (ret < 0)
		return ret;
	base_heads_rescore_all(run->catalog, 0);
	if (chosen)
		request->backbone = run->labeller->backbone.key;
	if (ret)
		return 0;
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

int run_find_backbone(struct run *run, struct backbone *backbone, struct error *err)
{
	bool chosen;
	int ret = find_backbone(run, backbone, &chosen, err);

	if (ret)
		return MIN(ret, 0);
	return error_set(err, -ENOENT,
			 "the catalog in %s has no photos%s: run 'ndpipe teach' or 'ndpipe label' "
			 "first",
			 catalog_folder(run->catalog),
			 chosen ? " from that model, fit and precision" : "");
}

void run_sign_batch(struct label_batch *batch)
{
	struct passwd entry, *user = NULL;
	char strings[4096];

	getpwuid_r(getuid(), &entry, strings, sizeof(strings), &user);
	if (user)
		snprintf(batch->author, sizeof(batch->author), "user %s", user->pw_name);
	else
		snprintf(batch->author, sizeof(batch->author), "user %u", getuid());
}

int run_threads(const struct run *run)
{
	return (int)run->options.threads ?: thread_cpu_count();
}

static bool is_photo_or_catalog(const char *path)
{
	static const char *const catalog_starts[] = { "SQLite format", "NDPFEAT", "NDPCOPY" };
	char start[FORMAT_SNIFF_SIZE] = "";
	bool precious;
	size_t size;
	int fd = file_open_regular(path, &size, &(struct error){ 0 });

	if (fd < 0)
		return false;
	size = MIN(size, sizeof(start));
	precious = file_read_at(fd, start, size, 0) || format_judge_name(path) == NAME_PHOTO ||
		format_sniff((const uint8_t *)start, size) != FORMAT_NONE ||
		!strncmp(path_name(path), CATALOG_DATABASE, strlen(CATALOG_DATABASE));
	close(fd);
	for (size_t i = 0; i < ARRAY_SIZE(catalog_starts); i++)
		precious |= !strncmp(start, catalog_starts[i], strlen(catalog_starts[i]));
	return precious;
}

int check_result_file(const char *path, const char *format, struct error *err)
{
	static const char formats[] =
		"@(safetensors|onnx|ort|pt|pt2|pth|bin|ckpt|pkl|pickle|gguf|h5|hdf5|keras|pb|"
		"tflite|mlmodel|mlpackage|engine|npy|npz|mat|parquet|csv|tsv|txt|json|jsonl|xlsx|"
		"svg|png|jpg|jpeg|gif|webp|pdf|html|zip|gz|xz|zst)";
	const char *extension;

	if (!path)
		return 0;
	if (is_photo_or_catalog(path))
		return usage_error(err,
				   "%s is a photo or a part of a catalog, and would be overwritten",
				   path);
	extension = path_extension(path);
	if (!format || !strcasecmp(extension, format) ||
	    fnmatch(formats, extension, FNM_EXTMATCH | FNM_CASEFOLD))
		return 0;
	return usage_error(err, "%s would hold the format %s, not %s: name it %.*s%s", path, format,
			   extension, (int)(extension - path), path, format);
}

int run_resolve_paths(struct run *run, struct error *err)
{
	char path[PATH_MAX];
	int ret = 0;

	for (size_t i = 0; !ret && i < run->options.arguments.count; i++) {
		ret = path_absolute(path, run->options.arguments.words[i], err);
		if (!ret)
			ret = word_list_add_copy(&run->paths, path, err);
	}
	return ret;
}

int run_check_paths(struct run *run, struct error *err)
{
	int ret = run_resolve_paths(run, err);
	struct stat info;
	int64_t known = 0;

	if (!ret)
		ret = run_open_catalog(run, CATALOG_PEEK, err);
	for (size_t i = 0; !ret && !known && i < run->paths.count; i++) {
		if (!lstat(run->paths.words[i], &info) || errno != ENOENT)
			return 0;
		ret = photos_count_within(run->catalog, run->paths.words[i], &known, err);
	}
	if (ret || known || !run->paths.count)
		return ret;
	return error_code(err, -ENOENT, "%s", run->paths.words[0]);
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

int run_outcome(const struct run *run, uint64_t skipped)
{
	if (run->counts.unreachable)
		return EXIT_INCOMPLETE;
	return skipped ? EXIT_SKIPPED : EXIT_DONE;
}

void run_release(struct run *run)
{
	peer_group_release(&run->peer_group);
	pool_release(&run->pool);
	word_list_release(&run->paths);
	json_decref(run->more_stats);
	labeller_close(run->labeller);
	device_close(&run->device);
	catalog_close(run->catalog);
	cluster_close(run->cluster);
	options_release(&run->options);
}
