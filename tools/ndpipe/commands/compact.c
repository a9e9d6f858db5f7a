// SPDX-License-Identifier: MIT
/* ndpipe compact design, build and remove */
#include <math.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "catalog/copies.h"
#include "compact/copies_suit_model.h"
#include "exchange/chart.h"
#include "ingest/photo_sample.h"
#include "ops/common_types.h"
#include "tools/ndpipe/command.h"
#include "tools/ndpipe/terminal.h"

#define CHART_FILE "compact.svg"
#define PATHS_AT_ONCE 10000

struct search_progress {
	struct search_observer observer;
	struct progress progress;
};

static void show_progress(struct search_observer *observer, const char *choice, size_t tried)
{
	progress_show(&container_of(observer, struct search_progress, observer)->progress, choice,
		      tried, 0, "designs");
}

static const char *sampling_name(const struct copy_design *design)
{
	return design->chroma_shrink == 1 ? "4:4:4" : "4:2:0";
}

static json_t *describe_tables(const struct copy_design *design, int *kept)
{
	json_t *tables = json_pack("[[][]]");

	for (int table = 0; table < TABLE_COUNT; table++) {
		for (int i = 0; i < FREQUENCY_COUNT; i++) {
			json_array_append_new(json_array_get(tables, table),
					      json_integer(design->steps[table][i]));
			kept[table] += !!design->steps[table][i];
		}
	}
	return tables;
}

static json_t *describe(const struct design_result *result, int quality, bool chosen,
			const struct design_result *baseline)
{
	const struct copy_design *design = &result->use.design;
	int kept[TABLE_COUNT] = { 0 };
	json_t *tables = design->side ? describe_tables(design, kept) : NULL;
	const char *kind = !design->side ? "original" : quality ? "ordinary" : "designed";

	return json_pack("{ss so? si ss? so? so? sI sf so? sf sb so?}", "kind", kind, "side",
			 design->side ? json_integer(design->side) : NULL, "input",
			 result->use.input, "chroma", design->side ? sampling_name(design) : NULL,
			 "quality", quality ? json_integer(quality) : NULL, "frequencies",
			 design->side ? json_sprintf("%d, %d", kept[0], kept[1]) : NULL, "bytes",
			 (json_int_t)llround(result->bytes), "agreement", result->agreement, "top1",
			 result->top1 < 0 ? NULL : json_real(result->top1), "time",
			 round(100 * result->seconds / fmax(baseline->seconds, 1e-9)) / 100,
			 "chosen", chosen, "tables", tables);
}

static int show(struct run *run, const struct trade_off *trade_off,
		const struct design_result *baseline, struct error *err)
{
	static const char *const columns[] = { "kind",	  "side",	 "input",  "chroma",
					       "quality", "frequencies", "bytes",  "agreement",
					       "top1",	  "time",	 "chosen", NULL };
	json_t *rows = json_pack("[o]", describe(baseline, 0, false, baseline));

	for (size_t i = 0; i < trade_off->count; i++)
		json_array_append_new(rows,
				      describe(&trade_off->points[i].result,
					       trade_off->points[i].quality, i == trade_off->chosen,
					       baseline));
	return output_list(run->options.format, columns, rows, err);
}

static int draw(struct draft *draft, const struct trade_off *trade_off, const char *model,
		struct error *err)
{
	struct chart_point points[TRADE_OFF_LIMIT];
	char title[128];

	snprintf(title, sizeof(title), "Compact copies for %.60s, on %zu photos",
		 *model == '/' ? path_name(model) : model, trade_off->judged);
	for (size_t i = 0; i < trade_off->count; i++) {
		const struct design_result *result = &trade_off->points[i].result;

		points[i] =
			(struct chart_point){ .x = result->bytes / 1000,
					      .y = result->agreement,
					      .note = i == trade_off->chosen ? "chosen" : NULL };
		snprintf(points[i].line, sizeof(points[i].line), "%s, %d px, %s",
			 trade_off->points[i].quality ? "Ordinary" : "Designed",
			 result->use.design.side, sampling_name(&result->use.design));
	}
	chart_write(draft->stream,
		    &(struct chart){ .title = title,
				     .x_title = "KB a photo",
				     .y_title = "Agreement with the originals",
				     .points = points,
				     .count = trade_off->count });
	log_note("the chart is in %s", draft->path);
	return draft_commit(draft, err);
}

static int store_design(struct run *run, const struct trade_off *trade_off, struct draft *chart,
			struct error *err)
{
	struct backbone usual;
	char path[PATH_MAX];
	int ret = run_open_catalog(run, CATALOG_CREATE, err);

	if (!ret)
		ret = backbone_find_default(run->catalog, &usual, err);
	/* As any first run does, it sets the default; int8 has to wait for one that calibrates. */
	if (!ret && !run->labeller->backbone.int8)
		ret = labeller_register(run->labeller, run->catalog, false, err);
	if (ret >= 0)
		ret = design_adopt(run->catalog, &run->labeller->loaded,
				   &trade_off->points[trade_off->chosen].result,
				   run->options.budget.agreement, err);
	if (!ret && !chart->stream) {
		ret = path_format(path, err, "%s/" CHART_FILE, catalog_folder(run->catalog));
		if (!ret)
			ret = catalog_open_draft(run->catalog, chart, path, err);
	}
	return ret;
}

static int summarise(struct run *run, const struct trade_off *trade_off,
		     const struct design_result *baseline, struct error *err)
{
	const struct design_result *chosen = &trade_off->points[trade_off->chosen].result;

	log_note("the design takes %s a photo, %.2g%% of the originals, with an agreement of %.3f "
		 "on %zu %sphoto%s",
		 bytes_text(chosen->bytes), 100 * chosen->bytes / baseline->bytes,
		 chosen->agreement, trade_off->judged,
		 run->counts.photos < COMPACT_ENOUGH_PHOTOS ? "" : "other ",
		 text_plural(trade_off->judged));
	if (trade_off->held_to_share)
		log_note("it keeps to %g%% of their bytes: --agreement %g makes larger copies that "
			 "change fewer labels",
			 100 * DEFAULT_SHARE, DEFAULT_AGREEMENT);
	if (run->counts.photos < COMPACT_ENOUGH_PHOTOS)
		log_warning("so few photos may not stand for others");
	if (!run->options.dry_run)
		log_note("'ndpipe compact build' or the agent makes the copies");
	return run_add_stats(run, json_pack("{so}", "design", describe(chosen, 0, true, baseline)),
			     err);
}

int command_compact_design(struct run *run, struct error *err)
{
	struct options *options = &run->options;
	struct search_progress search_progress = { .observer = { .progress = show_progress } };
	struct sample_source source;
	struct trade_off trade_off;
	struct design_tester *tester = NULL;
	struct draft chart = { 0 };
	int ret = 0;

	options->copies = COPIES_NEVER;
	if (options->chart)
		ret = draft_open(&chart, options->chart, err);
	if (!ret)
		ret = run_check_paths(run, err);
	if (!ret)
		ret = run_open_labeller(run, NULL, err);
	source = run_samples(run, &run->paths);
	if (!ret)
		ret = tester_open(&tester, &run->labeller->loaded, &source.sampler, options->sample,
				  err);
	if (!ret) {
		run->counts.photos = tester_count(tester);
		run->counts.computed = run->counts.photos;
		log_note("designing copies for %s on %zu photo%s", run->labeller->model->name,
			 tester_count(tester), text_plural(tester_count(tester)));
		ret = compact_search(&trade_off, tester, run->labeller->model, &options->budget,
				     &search_progress.observer, err);
		progress_hide();
	}
	if (!ret && !options->dry_run)
		ret = store_design(run, &trade_off, &chart, err);
	if (!ret)
		ret = show(run, &trade_off, tester_baseline(tester), err);
	if (!ret && chart.stream)
		ret = draw(&chart, &trade_off, run->labeller->model->name, err);
	if (!ret)
		ret = summarise(run, &trade_off, tester_baseline(tester), err);
	draft_abandon(&chart);
	tester_close(tester);
	return ret;
}

static int report_problem(void *context, const struct row *row, struct error *err)
{
	if (photo_problem(row->photo))
		log_warning("%s: %s", row->photo->path, photo_problem(row->photo));
	return 0;
}

static int build(struct run *run, const struct word_list *roots, struct label_counts *total,
		 struct error *err)
{
	int ret = run_pipeline(run, roots, report_problem, NULL, err);

	struct_add_counts(&label_counts_type, total, &run->counts);
	return ret;
}

static int build_lacking(struct run *run, const struct stored_design *design,
			 struct label_counts *total, struct error *err)
{
	int ret = 0;

	for (int64_t after = 0, before = -1; !ret && after > before;) {
		struct word_list paths = { 0 };

		before = after;
		ret = copies_list_lacking(run->catalog, design, &after, PATHS_AT_ONCE, &paths, err);
		if (!ret && paths.count)
			ret = build(run, &paths, total, err);
		word_list_release(&paths);
	}
	return ret;
}

int command_compact_build(struct run *run, struct error *err)
{
	struct label_counts total = { 0 };
	double start = clock_seconds();
	struct stored_design design = { 0 };
	int ret = run_check_paths(run, err);

	if (!ret)
		ret = design_find_newest(run->catalog, &design, false, err);
	if (ret < 0)
		return ret;
	if (!ret)
		return error_set(err, -ENOENT,
				 "the catalog in %s has no design: run 'ndpipe compact design' "
				 "first",
				 catalog_folder(run->catalog));
	run->copying = COPYING_ONLY;
	if (run->paths.count)
		ret = build(run, &run->paths, &total, err);
	else
		ret = build_lacking(run, &design, &total, err);
	run->counts = total;
	if (ret)
		return ret;
	if (!run->paths.count && !total.photos && !design.built)
		log_note("the catalog has no photos: name their folder, as in 'ndpipe compact "
			 "build FOLDER'");
	log_note("wrote %s cop%s in %.1f s", text_number(total.copies_written),
		 total.copies_written == 1 ? "y" : "ies", clock_seconds() - start);
	ret = output_object(run->options.format,
			    json_pack("{sI sI sI sI sI}", "photos", (json_int_t)total.photos,
				      "copies_written", (json_int_t)total.copies_written, "skipped",
				      (json_int_t)total.skipped, "bytes_read",
				      (json_int_t)total.bytes_read, "bytes_written",
				      (json_int_t)total.bytes_written),
			    err);
	if (ret)
		return ret;
	return run_outcome(run, total.skipped);
}

int command_compact_remove(struct run *run, struct error *err)
{
	struct copy_counts counts = { 0 };
	int ret = run_open_catalog(run, CATALOG_PEEK, err);

	if (!ret)
		ret = copies_count(run->catalog, &counts, err);
	if (!ret)
		ret = copies_remove(run->catalog, err);
	if (ret)
		return ret;
	return output_object(run->options.format,
			     json_pack("{sI sI}", "copies_removed", (json_int_t)counts.copies,
				       "bytes_freed", (json_int_t)counts.bytes),
			     err);
}
