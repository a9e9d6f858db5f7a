/* SPDX-License-Identifier: MIT */
/* What every subcommand is given, and the steps that several of them share. */
#pragma once

#include "catalog/teaching/batches.h"
#include "cluster/peer_group.h"
#include "options.h"
#include "output.h"

enum exit_code {
	EXIT_DONE,
	EXIT_FAILED,
	EXIT_USAGE,
	EXIT_SKIPPED, /* done, but for some photos */
	EXIT_INCOMPLETE, /* a store or a mount was missing */
};

/* One run of the program. main() releases whatever a command opened in it. */
struct run {
	const char *command; /* its name */
	struct options options;
	struct memory_pool pool; /* for whatever has to last until the command ends */
	struct device device;
	struct catalog *catalog;
	struct cluster *cluster;
	struct peer_group peer_group; /* see hosts.h */
	struct labeller *labeller;
	struct catalog_context ctx;
	struct node_host host; /* for operations that run in this process */
	const char *shown_head; /* the only one in the pipeline's rows, or NULL */
	enum copying copying; /* by the pipeline */
	bool whole_catalog; /* the pipeline takes the catalog's own photos, and is given no roots */
	struct word_list paths; /* the arguments, made absolute */
	bool has_header; /* what comes before the rows has been printed */
	int signal; /* that stopped the run, or 0 */

	/* For --stats. */
	struct label_counts counts;
	double labelling_seconds; /* in the pipeline, once the model was ready */
	double cpu_joules, gpu_joules; /* NaN if unknown */
	json_t *more_stats; /* or NULL */
	int64_t cursor; /* -1 if there is none */
};

/* A command returns an exit code, or a negative errno. EXIT_USAGE comes with a message too. */
typedef int command_function(struct run *run, struct error *err);

/*
 * Run the operation that has the command's name and takes a struct view_request, here or on every
 * store, and print its result with output_struct().
 */
command_function command_operation;

command_function command_label, command_search, command_export, command_forget;
command_function command_model_pull, command_model_list, command_model_inspect, command_model_use;
command_function command_teach, command_suggest, command_train, command_relabel, command_eval;
command_function command_model_history, command_model_rollback, command_model_export;
command_function command_cluster_init, command_cluster_add, command_cluster_remove;
command_function command_vocabulary_show, command_vocabulary_use, command_vocabulary_add;
command_function command_vocabulary_reset;
command_function command_labels_rename, command_labels_merge, command_labels_remove;
command_function command_model_remove, command_plan;
command_function command_compact_design, command_compact_build, command_compact_remove;
command_function command_token_add, command_token_list, command_token_remove;
command_function command_status, command_check, command_repair, command_gc, command_backup;
command_function command_doctor;

/* "teach --history" and "teach --undo". */
command_function teach_print_history, teach_undo;

/* "export --xmp", for the view that run_choose_view() gave. */
int export_sidecars(struct run *run, const struct view_request *request, struct error *err);

#define usage_error(err, ...) error_set(err, EXIT_USAGE, __VA_ARGS__)

int run_open_catalog(struct run *run, enum catalog_mode mode, struct error *err);

/* With the credentials that --cluster names. */
int run_open_cluster(struct run *run, struct error *err);

/* Unless one is open, load @model; NULL is the one that the options and the catalog lead to. */
int run_open_labeller(struct run *run, const char *model, struct error *err);

/* The photos at @roots and in the catalog. */
struct sample_source run_samples(struct run *run, const struct word_list *roots);

/*
 * On those, judge whether a new model should read copies, and make any int8 calibration that it
 * lacks.
 */
int run_adapt(struct run *run, const struct word_list *roots, struct error *err);

/* Say which head and backbone the options ask for. Without --cluster, this opens the catalog. */
int run_choose_view(struct run *run, struct view_request *request, struct error *err);

/* Open the catalog, and find there the backbone that the options ask for. */
int run_find_backbone(struct run *run, struct backbone *backbone, struct error *err);

/* Bring the photos at @roots into the catalog, which is made if need be, with a bar and Ctrl-C. */
int run_pipeline(struct run *run, const struct word_list *roots, row_report *report, void *context,
		 struct error *err);

/* Load the model for the catalog that is open, unless that is done, and have it use the device. */
int run_register_labeller(struct run *run, struct error *err);

/* With the labeller open: refuse a --split that the model does not have. */
int run_check_split(const struct run *run, struct error *err);

/* @backbone is NULL in a cluster. The photos are added to the run's counts. */
int run_relabel(struct run *run, const struct backbone *backbone, const char *head,
		struct error *err);

/* Once the catalog is open. Its label() is run_pipeline(). */
struct catalog_context *run_context(struct run *run);

/* The exit code of a command that has done its work, but for @skipped photos or labels. */
int run_outcome(const struct run *run, uint64_t skipped);

/* Make the user who runs the command the author of @batch. */
void run_sign_batch(struct label_batch *batch);

int run_threads(const struct run *run);

/*
 * Refuse to write a result over a photo or over a part of a catalog; or in a @format, such as
 * "npy", under a name that promises another. @path and @format may each be NULL.
 */
int check_result_file(const char *path, const char *format, struct error *err);

int run_resolve_paths(struct run *run, struct error *err);

/*
 * The same, with the catalog opened. A mistyped path fails at once, not after a model is
 * downloaded.
 */
int run_check_paths(struct run *run, struct error *err);

struct decode_settings run_decode_limits(const struct run *run);

/* Add @fields to --stats. This takes them over, and they may be NULL for want of memory. */
int run_add_stats(struct run *run, json_t *fields, struct error *err);

/* Print what comes before the rows of photos, unless that is done. */
void run_begin_rows(struct run *run);

void run_release(struct run *run);
