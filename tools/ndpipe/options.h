/* SPDX-License-Identifier: MIT */
/* The options of ndpipe's commands. */
#pragma once

#include "compact/search_jpeg_design.h"
#include "model/onnx/options.h"
#include "source/filter.h"
#include "train/options/recipe.h"
#include "train/plan/facts.h"

/* Which commands take an option. Every command takes those of OPTIONS_COMMON. */
enum option_group {
	OPTIONS_COMMON = 1 << 0,
	OPTIONS_TOP = 1 << 1,
	OPTIONS_SCAN = 1 << 2,
	OPTIONS_LIMITS = 1 << 3,
	OPTIONS_SEARCH = 1 << 4,
	OPTIONS_EXPORT = 1 << 5,
	OPTIONS_DRY_RUN = 1 << 6,
	OPTIONS_TEACH = 1 << 7,
	OPTIONS_CSV = 1 << 8,
	OPTIONS_TRAIN = 1 << 9,
	OPTIONS_LIMIT = 1 << 10,
	OPTIONS_VERSION = 1 << 11,
	OPTIONS_PLAN = 1 << 12,
	OPTIONS_COMPRESS = 1 << 13,
	OPTIONS_INIT = 1 << 14,
	OPTIONS_ROLE = 1 << 15,
	OPTIONS_CLUSTER = 1 << 16, /* parsed for all, so that those that cannot may say so */
	OPTIONS_HOST = 1 << 17,
	OPTIONS_RELABEL = 1 << 18,
	OPTIONS_USE = 1 << 19,
	OPTIONS_RECIPE = 1 << 20,
	OPTIONS_DESIGN = 1 << 21,
	OPTIONS_SCOPE = 1 << 22,
	OPTIONS_EVAL = 1 << 23,
	OPTIONS_SUGGEST = 1 << 24,
};

struct options {
	const char *state, *model, *device, *head, *stats, *cluster;
	int fit; /* one less than an enum fit */
	int precision, format, copies;
	int64_t threads, top;
	struct onnx_options onnx_options;
	struct word_list hosts;
	bool help;

	struct filter filter;
	bool retry, recalibrate;
	int64_t max_file_size, max_pixels, max_seconds;

	const char *like;
	double min_score; /* NaN if it was not given */
	int64_t limit;

	bool labels, taught, sidecars;
	const char *features, *since, *prefix;
	int sidecar_naming; /* -1 if it was not given */
	bool dry_run;

	const char *folders, *csv, *xmp, *group;
	bool replace, negative, remove, history, undo;
	int kind; /* one less than an enum head_kind */

	bool rows, wrong;

	int method; /* -1 if it was not given */
	int compression;
	struct recipe recipe;
	int64_t seed, slices, version;
	bool no_publish, force;

	struct assumed_cluster assumed;

	struct compact_budget budget;
	int64_t sample;
	const char *chart;

	struct word_list nats;
	int64_t lease;
	const char *role;

	struct word_list scopes;

	struct word_list arguments; /* within argv */
};

extern const struct setting option_table[];

/* @argv[0] is the command's name. On failure too, call options_release(). */
int options_parse(struct options *options, unsigned int groups, int argc, char **argv,
		  struct error *err);
void options_release(struct options *options);

/*
 * With --cluster, refuse or warn of what each agent sets for itself, but for the options that @kept
 * names.
 */
int options_check_for_cluster(const struct options *options, const char *kept, struct error *err);
