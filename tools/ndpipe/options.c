// SPDX-License-Identifier: MIT
#include "options.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "exchange/keywords.h"
#include "exchange/sidecars.h"
#include "image/picture.h"
#include "infer/device.h"
#include "rpc/crypto/credentials.h"
#include "source/reader.h"
#include "train/linear/sgd_coordinator.h"
#include "train/train.h"

#define AT(member) offsetof(struct options, member)

/* clang-format off */
const struct setting option_table[] = {
	{ OPTIONS_TOP, "top", "K", setting_number, AT(top),
	  "Labels to show for each photo (default 5)", 1, CLASS_LIMIT },
	{ OPTIONS_SCAN, "exclude", "PATTERN", setting_list, AT(filter.excluded),
	  "Leave out files and folders that match; may be repeated" },
	{ OPTIONS_SCAN, "include", "PATTERN", setting_list, AT(filter.included),
	  "Take in what would be left out, such as '@eaDir'" },
	{ OPTIONS_SCAN, "retry", NULL, setting_flag, AT(retry),
	  "Decode again the photos that failed before" },
	{ OPTIONS_SEARCH, "like", "PHOTO", setting_text, AT(like),
	  "Find photos that look like this one" },
	{ OPTIONS_SEARCH, "min-score", "S", setting_score, AT(min_score),
	  "The lowest score to show (default 0.4 for words, 0.1 for labels)" },
	{ OPTIONS_LIMIT, "limit", "N", setting_number, AT(limit),
	  "The most photos to show (default 50; 0 for all)", 0, INT64_MAX },
	{ OPTIONS_LIMITS, "max-file-size", "BYTES", setting_bytes, AT(max_file_size),
	  "The largest file to read (default 512M)", 1, INT64_MAX },
	{ OPTIONS_LIMITS, "max-pixels", "N", setting_pixels, AT(max_pixels),
	  "The most pixels in a photo (default 1000M)", 1, INT64_MAX },
	{ OPTIONS_LIMITS, "max-seconds", "N", setting_number, AT(max_seconds),
	  "The longest to decode one photo (default and most 60)", 1, DECODE_SECONDS_LIMIT },
	{ OPTIONS_EXPORT, "labels", NULL, setting_flag, AT(labels),
	  "Print the catalog's rows" },
	{ OPTIONS_EXPORT, "since", "CURSOR", setting_text, AT(since),
	  "Only changes and deletions; --stats gives the next cursor" },
	{ OPTIONS_EXPORT, "features", "FILE.npy", setting_text, AT(features),
	  "Write float32 features, and print the matching rows" },
	{ OPTIONS_EXPORT, "taught", NULL, setting_flag, AT(taught),
	  "Print the taught labels, as a CSV that teach reads back" },
	{ OPTIONS_EXPORT, "xmp", NULL, setting_flag, AT(sidecars),
	  "Write confident labels into XMP sidecars" },
	{ OPTIONS_EXPORT, "min-score", "S", setting_score, AT(min_score),
	  "The lowest score that --xmp writes (default 0.7)" },
	{ OPTIONS_EXPORT, "sidecar-name", SIDECAR_NAMING_CHOICES, setting_choice,
	  AT(sidecar_naming), "Remembered; auto is the one that exists, else photo.xmp for RAW" },
	{ OPTIONS_EXPORT, "prefix", "WORD", setting_text, AT(prefix),
	  "The keyword that labels go under; remembered (at first NDPipe)" },

	{ OPTIONS_TEACH, "folders", "DIR", setting_text, AT(folders),
	  "Each subfolder is a class" },
	{ OPTIONS_CSV, "csv", "FILE", setting_text, AT(csv),
	  "A table with the columns path and label" },
	{ OPTIONS_TEACH, "xmp", "DIR", setting_text, AT(xmp),
	  "The keywords in the photos' sidecars" },
	{ OPTIONS_TEACH, "group", "NAME", setting_text, AT(group),
	  "These photos are alike, and are held out together" },
	{ OPTIONS_TEACH, "replace", NULL, setting_flag, AT(replace),
	  "Drop the photos' other labels" },
	{ OPTIONS_TEACH, "not", NULL, setting_flag, AT(negative),
	  "The photos do not have the label" },
	{ OPTIONS_TEACH, "remove", NULL, setting_flag, AT(remove),
	  "Take the label back" },
	{ OPTIONS_TEACH, "kind", "classes|tags", setting_choice, AT(kind),
	  "A photo has one of a head's classes, or any of its tags" },
	{ OPTIONS_TEACH, "history", NULL, setting_flag, AT(history),
	  "List the batches of teaching; with photos, who taught them what" },
	{ OPTIONS_TEACH, "limit", "N", setting_number, AT(limit),
	  "The most batches to list (default 50; 0 for all)", 0, INT64_MAX },
	{ OPTIONS_TEACH, "undo", NULL, setting_flag, AT(undo),
	  "Take back the batch whose number follows, or else the latest" },

	{ OPTIONS_EVAL, "rows", NULL, setting_flag, AT(rows),
	  "A row for each photo, in place of the summary" },
	{ OPTIONS_SUGGEST, "wrong", NULL, setting_flag, AT(wrong),
	  "Taught labels that are probably mistakes, worst first" },

	{ OPTIONS_TRAIN, "method", METHOD_CHOICES, setting_choice, AT(method),
	  "Default: the planner's choice; on one machine, features" },
	{ OPTIONS_RELABEL, "method", HEAD_METHOD_CHOICES, setting_choice, AT(method),
	  "With --cluster: central has the tuner compute, as a baseline" },
	{ OPTIONS_COMPRESS, "compress", "none|sign|topk|powersgd", setting_choice, AT(compression),
	  "How gradients travel (default topk; with --split, powersgd)" },
	{ OPTIONS_TRAIN, "slices", "N", setting_number, AT(slices),
	  "Parts that each store sends features in; 1 is no pipelining", 1, 1 << 20 },
	{ OPTIONS_TRAIN, "seed", "N", setting_number, AT(seed),
	  "Chooses the held-out examples, and the batches (default 0)", 0, INT64_MAX },
	{ OPTIONS_TRAIN, "no-publish", NULL, setting_flag, AT(no_publish),
	  "Keep the new version, but do not let it serve" },
	{ OPTIONS_TRAIN, "force", NULL, setting_flag, AT(force),
	  "Publish it even if it is worse than the one that serves" },
	{ OPTIONS_PLAN, "stores", "N", setting_number, AT(assumed.stores),
	  "Describe a cluster: how many stores it has", 1, PLAN_STORE_LIMIT },
	{ OPTIONS_PLAN, "examples", "N", setting_pixels, AT(assumed.examples),
	  "Taught photos on each store", 1, PLAN_EXAMPLE_LIMIT },
	{ OPTIONS_PLAN, "classes", "N", setting_number, AT(assumed.classes),
	  "Classes of the head", 1, CLASS_LIMIT },
	{ OPTIONS_PLAN, "link", "BITS", setting_pixels, AT(assumed.link_bits),
	  "A second, of the tuner's link, such as 100M (default 10G)", 8, INT64_MAX },
	{ OPTIONS_PLAN, "photo-size", "BYTES", setting_bytes, AT(assumed.photo_size),
	  "Of a mean photo (default 3M)", 1, INT32_MAX },
	{ OPTIONS_PLAN, "cold", NULL, setting_flag, AT(assumed.cold),
	  "No taught photo has its features yet" },

	{ OPTIONS_RECIPE, "split", "BLOCK", setting_text, AT(recipe.split),
	  "The first block to train, or auto (default head)" },
	{ OPTIONS_RECIPE, "memory", "BYTES", setting_bytes, AT(recipe.memory),
	  "On each host (default 1G; with --split, half of what it has)", 1, INT64_MAX },
	{ OPTIONS_RECIPE, "epochs", "N", setting_number, AT(recipe.epochs),
	  "Passes over the examples (default 3)", 1, EPOCH_LIMIT },
	{ OPTIONS_RECIPE, "steps", "N", setting_number, AT(recipe.steps),
	  "Batches to learn from, in place of --epochs", 1, STEP_LIMIT },
	{ OPTIONS_RECIPE, "batch", "N", setting_number, AT(recipe.batch),
	  "Examples in a step, of all stores together (default 32)", 1, BATCH_LIMIT },
	{ OPTIONS_RECIPE, "micro-batch", "N", setting_number, AT(recipe.micro_batch),
	  "Examples in one pass (default: as many as fit)", 1, BATCH_LIMIT },
	{ OPTIONS_RECIPE, "optimizer", OPTIMIZER_CHOICES, setting_choice, AT(recipe.optimizer),
	  "Default adamw; sgd has momentum" },
	{ OPTIONS_RECIPE, "learning-rate", "R", setting_fraction, AT(recipe.learning_rate),
	  "At its peak (default: to suit the weights; for sgd, 0.001)", 1 },
	{ OPTIONS_RECIPE, "weight-decay", "R", setting_fraction, AT(recipe.weight_decay),
	  "Default 0.01" },
	{ OPTIONS_RECIPE, "activations", CODING_CHOICES, setting_choice, AT(recipe.coding),
	  "How those at the split are cached and sent (default fp16)" },
	{ OPTIONS_RECIPE, "stages", "N", setting_number, AT(recipe.stages),
	  "Hosts in a pipeline (default: the planner's choice)", 1, STAGE_LIMIT },
	{ OPTIONS_RECIPE, "schedule", SCHEDULE_CHOICES, setting_choice, AT(recipe.schedule),
	  "Of a pipeline; gpipe has all forwards first (default 1f1b)" },
	{ OPTIONS_RECIPE, "checkpoint-every", "STEPS", setting_number, AT(recipe.checkpoint_steps),
	  "Default: about once a minute", 1, STEP_LIMIT },

	{ OPTIONS_DESIGN, "agreement", "A", setting_fraction, AT(budget.agreement),
	  "The least cosine with the originals' features (default 0.993)", 1 },
	{ OPTIONS_DESIGN, "bytes", "BYTES", setting_bytes, AT(budget.bytes),
	  "The most for a mean copy, such as 12K", 1, INT64_MAX },
	{ OPTIONS_DESIGN, "time", "SHARE", setting_fraction, AT(budget.time),
	  "Of the time that originals take to label; 0.5 is half", 1 },
	{ OPTIONS_DESIGN, "sample", "N", setting_number, AT(sample),
	  "Photos to search and judge on (default 128)", 1, SAMPLE_LIMIT },
	{ OPTIONS_DESIGN, "chart", "FILE.svg", setting_text, AT(chart),
	  "Default: compact.svg in the catalog's folder" },

	{ OPTIONS_USE, "recalibrate", NULL, setting_flag, AT(recalibrate),
	  "Use int8 with a new calibration, from today's photos" },
	{ OPTIONS_VERSION, "version", "N", setting_number, AT(version),
	  "Default: the one that serves", 1, INT32_MAX },

	{ OPTIONS_INIT, "nats", "HOST:PORT", setting_list, AT(nats),
	  "Where NATS will listen; give three for three servers" },
	{ OPTIONS_INIT, "lease", "SECONDS", setting_number, AT(lease),
	  "A host that is silent this long is gone (default 10)", 1, LEASE_SECONDS_LIMIT },
	{ OPTIONS_ROLE, "role", "store|tuner|both|admin", setting_text, AT(role),
	  "What the host may do; an admin only runs commands" },
	{ OPTIONS_SCOPE, "scope", "SCOPE,...", setting_list, AT(scopes),
	  "What it may do: metrics, label, view, teach, originals or admin" },

	{ OPTIONS_DRY_RUN, "dry-run", NULL, setting_flag, AT(dry_run),
	  "Show what would be done, and change nothing" },

	{ OPTIONS_CLUSTER, "cluster", "DIR", setting_text, AT(cluster),
	  "Act on the whole cluster, with the credentials in DIR" },
	{ OPTIONS_HOST, "host", "NAME", setting_list, AT(hosts),
	  "With --cluster, only this member; may be repeated" },

	{ OPTIONS_COMMON, "state", "DIR", setting_text, AT(state),
	  "The catalog's folder (default ~/.local/state/ndpipe)" },
	{ OPTIONS_COMMON, "model", "M", setting_text, AT(model),
	  "A Hugging Face name, folder or .onnx (default: the catalog's)" },
	ONNX_OPTION_SETTINGS(OPTIONS_COMMON, AT(onnx_options)),
	{ OPTIONS_COMMON, "fit", "crop|pad|squash", setting_choice, AT(fit),
	  "How a photo becomes the input (default: the model's way)" },
	{ OPTIONS_COMMON, "copies", COPIES_CHOICES, setting_choice, AT(copies),
	  "Whether the model reads compact copies (default auto)" },
	{ OPTIONS_COMMON, "head", "NAME", setting_text, AT(head),
	  "One head: 'base' is the model's own, 'custom' is taught" },
	{ OPTIONS_COMMON, "format", "table|jsonl|csv", setting_choice, AT(format),
	  "The form of the results (default table)" },
	{ OPTIONS_COMMON, "stats", "FILE", setting_text, AT(stats),
	  "Write a JSON summary of the run" },
	{ OPTIONS_COMMON, "threads", "N", setting_number, AT(threads),
	  "Compute threads (default: every CPU it may use)", 1, 1024 },
	{ OPTIONS_COMMON, "device", "auto|cpu|cuda", setting_device, AT(device),
	  "Where to compute; cuda:N picks a card (default auto)" },
	{ OPTIONS_COMMON, "precision", "fp32|fp16|int8", setting_choice, AT(precision),
	  "The arithmetic: fp32 or int8 on the CPU, fp16 on a GPU" },
	{ OPTIONS_COMMON, "help", NULL, setting_flag, AT(help),
	  "Show this help" },
	{ 0 },
};
/* clang-format on */

static int check_recipe(struct options *options, struct error *err)
{
	struct recipe *recipe = &options->recipe;
	const struct recipe *usual = &DEFAULT_RECIPE;

	if (recipe->split && !strcmp(recipe->split, "head"))
		recipe->split = NULL;
	if (options->compression < 0)
		options->compression = recipe->split ? COMPRESSION_POWER_SGD : DEFAULT_COMPRESSION;
	if (!recipe->split &&
	    (recipe->coding || recipe->optimizer || recipe->schedule || recipe->learning_rate ||
	     recipe->steps || recipe->micro_batch || recipe->stages || recipe->checkpoint_steps ||
	     recipe->epochs != usual->epochs || recipe->batch != usual->batch ||
	     recipe->weight_decay != usual->weight_decay))
		return error_set(err, -EINVAL,
				 "the head alone is solved, and has no recipe: "
				 "--epochs and the options after it go with --split BLOCK");
	return 0;
}

int options_parse(struct options *options, unsigned int groups, int argc, char **argv,
		  struct error *err)
{
	int ret;

	*options = (struct options){
		.device = "auto",
		.fit = -1,
		.kind = -1,
		.precision = PRECISION_DEFAULT,
		.top = 5,
		.max_file_size = DEFAULT_FILE_SIZE_LIMIT,
		.max_pixels = DEFAULT_PIXEL_LIMIT,
		.max_seconds = DECODE_SECONDS_LIMIT,
		.min_score = NAN,
		.limit = 50,
		.sample = DEFAULT_SAMPLE,
		.sidecar_naming = -1,
		.method = -1,
		.compression = -1,
		.recipe = DEFAULT_RECIPE,
	};
	ret = settings_parse(option_table, groups | OPTIONS_COMMON | OPTIONS_CLUSTER, options, argc,
			     argv, &options->arguments, err);
	if (ret)
		return ret;
	if ((options->prefix || options->sidecar_naming >= 0) && !options->sidecars)
		return error_set(err, -EINVAL, "--sidecar-name and --prefix go with --xmp only");
	if (options->prefix && keyword_check_prefix(options->prefix, err))
		return error_wrap(err, -EINVAL, "--prefix");
	return check_recipe(options, err);
}

void options_release(struct options *options)
{
	free(options->filter.excluded.words);
	free(options->filter.included.words);
	free(options->hosts.words);
	free(options->nats.words);
	free(options->scopes.words);
}

int options_check_for_cluster(const struct options *options, const char *kept, struct error *err)
{
	const struct {
		const char *name;
		bool given;
		bool refused; /* every command takes the others, so they only get a warning */
	} local[] = {
		{ .name = "--state", .given = options->state },
		{ .name = "--model", .given = options->model },
		{ .name = "--fit", .given = options->fit >= 0 },
		{ .name = "--copies", .given = options->copies },
		{ .name = "--threads", .given = options->threads },
		{ .name = "--device", .given = strcmp(options->device, "auto") != 0 },
		{ .name = "--precision", .given = options->precision != PRECISION_DEFAULT },
		{ .name = "--exclude", .given = options->filter.excluded.count, .refused = true },
		{ .name = "--include", .given = options->filter.included.count, .refused = true },
		{ .name = "--retry", .given = options->retry, .refused = true },
		{ .name = "--max-file-size",
		  .given = options->max_file_size != DEFAULT_FILE_SIZE_LIMIT,
		  .refused = true },
		{ .name = "--max-pixels",
		  .given = options->max_pixels != DEFAULT_PIXEL_LIMIT,
		  .refused = true },
		{ .name = "--max-seconds",
		  .given = options->max_seconds != DECODE_SECONDS_LIMIT,
		  .refused = true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(local); i++) {
		if (!local[i].given || strstr(kept, local[i].name))
			continue;
		error_format(err, "%s does not go with --cluster: each agent has its own settings",
			     local[i].name);
		if (local[i].refused)
			return -EINVAL;
		log_warning("%s, so it is ignored", err->message);
	}
	return 0;
}
