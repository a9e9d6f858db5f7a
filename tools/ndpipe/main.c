// SPDX-License-Identifier: MIT
/* ndpipe: finds the subcommand, runs it, and turns its result into an exit code. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "hosts.h"
#include "terminal.h"

#define ANY SIZE_MAX

struct command {
	const char *name; /* one word or two */
	command_function *function;
	const char *arguments;
	size_t fewest, most;
	unsigned int options;
	const char *summary;
	const char *kept; /* this machine's options that still count with --cluster; or NULL */
};

/* clang-format off */
static const struct command commands[] = {
	{ "label", command_label, "[PATH...]", 0, ANY, OPTIONS_TOP | OPTIONS_SCAN | OPTIONS_LIMITS,
	  "Label the photos in files and folders, or else the catalog's own" },
	{ "search", command_search, "WORDS | --like PHOTO", 0, ANY,
	  OPTIONS_TOP | OPTIONS_SEARCH | OPTIONS_LIMIT | OPTIONS_LIMITS | OPTIONS_HOST |
	  OPTIONS_CLUSTER,
	  "Find photos by any words, or by likeness",
	  .kept = "--model --max-file-size --max-pixels --max-seconds" },
	{ "teach", command_teach, "LABEL PHOTO... | --folders DIR | --csv FILE | --xmp DIR", 0, ANY,
	  OPTIONS_TEACH | OPTIONS_CSV | OPTIONS_SCAN | OPTIONS_LIMITS | OPTIONS_HOST |
	  OPTIONS_CLUSTER,
	  "Record your own labels" },
	{ "train", command_train, "", 0, 0,
	  OPTIONS_TRAIN | OPTIONS_COMPRESS | OPTIONS_RECIPE | OPTIONS_CLUSTER,
	  "Train a head on them, and relabel every photo" },
	{ "plan", command_plan, "", 0, 0,
	  OPTIONS_PLAN | OPTIONS_COMPRESS | OPTIONS_RECIPE | OPTIONS_CLUSTER,
	  "Predict what each method of training would cost" },
	{ "eval", command_eval, "DIR | --csv FILE", 0, 1,
	  OPTIONS_EVAL | OPTIONS_TOP | OPTIONS_VERSION | OPTIONS_CSV | OPTIONS_SCAN |
	  OPTIONS_LIMITS | OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Measure a head on labelled photos" },
	{ "suggest", command_suggest, "", 0, 0,
	  OPTIONS_SUGGEST | OPTIONS_TOP | OPTIONS_LIMIT | OPTIONS_HOST | OPTIONS_CLUSTER,
	  "List the photos most worth teaching next, or wrong labels" },
	{ "labels list", command_operation, "", 0, 0, OPTIONS_HOST | OPTIONS_CLUSTER,
	  "List each head's labels, and how many photos have them" },
	{ "labels rename", command_labels_rename, "OLD NEW", 2, 2, OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Give a taught label another name" },
	{ "labels merge", command_labels_merge, "LABEL... INTO", 2, ANY,
	  OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Make several taught labels one" },
	{ "labels remove", command_labels_remove, "LABEL...", 1, ANY,
	  OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Take taught labels off every photo" },
	{ "vocabulary show", command_vocabulary_show, "", 0, 0, OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Print the labels that the model can give, as a file to edit" },
	{ "vocabulary use", command_vocabulary_use, "FILE", 1, 1, OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Replace them with a file's, and relabel every photo" },
	{ "vocabulary add", command_vocabulary_add, "'LABEL[, SYNONYM...] [< PARENT]'...", 1, ANY,
	  OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Add labels to them, and relabel every photo" },
	{ "vocabulary reset", command_vocabulary_reset, "", 0, 0, OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Go back to the built-in labels" },
	{ "relabel", command_relabel, "", 0, 0, OPTIONS_RELABEL | OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Bring stale labels up to the serving version" },
	{ "export", command_export, "--labels | --features FILE | --taught | --xmp", 0, 0,
	  OPTIONS_TOP | OPTIONS_EXPORT | OPTIONS_DRY_RUN | OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Write out the catalog's labels or features" },
	{ "forget", command_forget, "PATH...", 1, ANY,
	  OPTIONS_DRY_RUN | OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Erase all that is stored about some photos" },
	{ "model pull", command_model_pull, "[MODEL...]", 0, ANY, OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Download, update or repair a model",
	  .kept = "--model" },
	{ "model list", command_model_list, "", 0, 0, OPTIONS_HOST | OPTIONS_CLUSTER,
	  "List the models on this machine" },
	{ "model inspect", command_model_inspect, "[MODEL]", 0, 1, 0,
	  "Show a model's input, classes and blocks" },
	{ "model use", command_model_use, "[MODEL]", 0, 1,
	  OPTIONS_HOST | OPTIONS_USE | OPTIONS_CLUSTER,
	  "Change the catalog's default model, fit or use of int8",
	  .kept = "--model --fit --precision" },
	{ "model history", command_model_history, "", 0, 0, OPTIONS_CLUSTER,
	  "List the versions of the trained heads" },
	{ "model rollback", command_model_rollback, "[VERSION]", 0, 1, OPTIONS_CLUSTER,
	  "Let another version of a head serve" },
	{ "model remove", command_model_remove, "--head NAME", 0, 0, OPTIONS_CLUSTER,
	  "Remove a head, with its versions and its taught labels" },
	{ "model export", command_model_export, "FILE.safetensors", 1, 1,
	  OPTIONS_VERSION | OPTIONS_CLUSTER,
	  "Write a head for PyTorch" },
	{ "compact design", command_compact_design, "[PATH...]", 0, ANY,
	  OPTIONS_DESIGN | OPTIONS_DRY_RUN | OPTIONS_SCAN | OPTIONS_LIMITS,
	  "Search for the small JPEG that suits the model" },
	{ "compact build", command_compact_build, "[PATH...]", 0, ANY,
	  OPTIONS_SCAN | OPTIONS_LIMITS,
	  "Give each photo such a copy, for new models to read" },
	{ "compact remove", command_compact_remove, "", 0, 0, 0,
	  "Erase every design and copy" },
	{ "status", command_status, "", 0, 0, OPTIONS_HOST | OPTIONS_CLUSTER,
	  "Show the catalog at a glance" },
	{ "check", command_check, "", 0, 0, 0,
	  "Verify the catalog, and mend its features" },
	{ "repair", command_repair, "", 0, 0, 0,
	  "Rebuild a damaged catalog, keeping all that can be read" },
	{ "gc", command_gc, "", 0, 0, 0,
	  "Free the space of deleted photos and old models" },
	{ "backup", command_backup, "DIR", 1, 1, 0,
	  "Copy the catalog, even while it is in use" },
	{ "cluster init", command_cluster_init, "DIR --nats HOST:PORT", 1, 1, OPTIONS_INIT,
	  "Start a cluster: its authority, and NATS's configuration" },
	{ "cluster add", command_cluster_add, "DIR NAME --role ROLE", 2, 2, OPTIONS_ROLE,
	  "Write the credentials for one more host" },
	{ "cluster remove", command_cluster_remove, "DIR NAME", 2, 2, 0,
	  "Revoke a host's credentials" },
	{ "token add", command_token_add, "NAME --scope SCOPE[,SCOPE]", 1, 1, OPTIONS_SCOPE,
	  "Make a token for HTTP that can do only some things" },
	{ "token list", command_token_list, "", 0, 0, 0,
	  "List those tokens" },
	{ "token remove", command_token_remove, "NAME", 1, 1, 0,
	  "Revoke one, and sign out whoever used it" },
	{ "doctor", command_doctor, "[FOLDER]", 0, 1, 0,
	  "Test this machine, and say what to fix" },
};
/* clang-format on */

static const struct command *const commands_end = commands + ARRAY_SIZE(commands);

/* What follows @word in the command's name: "" if nothing, NULL if it does not start so. */
static const char *after_word(const struct command *command, const char *word)
{
	size_t length = strcspn(command->name, " ");

	if (strlen(word) != length || strncmp(command->name, word, length) != 0)
		return NULL;
	return command->name + length + !!command->name[length];
}

static const struct command *find_command(int count, char **words)
{
	for (const struct command *command = commands; count && command < commands_end; command++) {
		const char *rest = after_word(command, words[0]);

		if (rest && (!*rest || (count > 1 && !strcmp(rest, words[1]))))
			return command;
	}
	return NULL;
}

static void print_overview(FILE *out)
{
	fputs("Label photos with a neural network, on the machine that stores them.\n\n"
	      "Usage: ndpipe COMMAND [ARGUMENT...] [OPTION...]\n\n",
	      out);
	for (const struct command *command = commands; command < commands_end; command++)
		fprintf(out, "  %-16s %s\n", command->name, command->summary);
	fputs("\nTo start: ndpipe label ~/Pictures && ndpipe search dog\n"
	      "'ndpipe COMMAND --help' shows a command's options.\n",
	      out);
}

static void print_help(const struct command *command)
{
	printf("%s.\n\nUsage: ndpipe %s %s%s[OPTION...]\n\n", command->summary, command->name,
	       command->arguments, *command->arguments ? " " : "");
	settings_print_help(option_table, command->options, stdout);
	printf("%sFor every command:\n", command->options ? "\n" : "");
	settings_print_help(option_table, OPTIONS_COMMON, stdout);
}

/* For completion.bash: what may follow @words. */
static void print_completions(int count, char **words)
{
	const struct command *command = find_command(count, words);

	if (command) {
		settings_print_completions(option_table, command->options | OPTIONS_COMMON,
					   words[count - 1], stdout);
		return;
	}
	for (command = commands; command < commands_end; command++) {
		const char *next = count ? after_word(command, words[0]) : command->name;

		if (next)
			printf("%.*s\n", (int)strcspn(next, " "), next);
	}
}

static bool asks_for_help(const char *word)
{
	return !strcmp(word, "help") || !strcmp(word, "--help") || !strcmp(word, "-h");
}

/* @word is no command, or only the first word of some. */
static void refuse_word(const char *word)
{
	const char *verbs[ARRAY_SIZE(commands)];
	char list[256] = "";
	size_t count = 0;

	for (const struct command *command = commands; command < commands_end; command++)
		if (after_word(command, word))
			verbs[count++] = after_word(command, word);
	for (size_t i = 0; i < count; i++) {
		const char *separator = i + 1 < count ? ", " : " and ";

		snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s%s",
			 i ? separator : "", verbs[i]);
	}
	if (count)
		log_error("'%s' needs %s%s", word, count > 1 ? "one of " : "", list);
	else
		log_error("there is no command '%s'", word);
}

static int run_without_command(int count, char **words)
{
	const struct command *topic = count ? find_command(count - 1, words + 1) : NULL;

	if (count && !strcmp(words[0], "--version")) {
		puts("ndpipe " NDPIPE_VERSION);
	} else if (count && !strcmp(words[0], "--complete")) {
		print_completions(count - 1, words + 1);
	} else if (topic && asks_for_help(words[0])) {
		print_help(topic);
	} else if (count && (asks_for_help(words[0]) || asks_for_help(words[count - 1]))) {
		print_overview(stdout);
	} else {
		if (count && words[0][0] == '-')
			log_error("options go after the command");
		else if (count)
			refuse_word(words[0]);
		print_overview(stderr);
		return EXIT_USAGE;
	}
	return EXIT_DONE;
}

static int check_request(const struct command *command, const struct options *options,
			 struct error *err)
{
	if (options->arguments.count < command->fewest)
		return usage_error(err, "%s needs %s", command->name, command->arguments);
	if (options->arguments.count > command->most)
		return usage_error(err, "unexpected argument '%s'",
				   options->arguments.words[command->most]);
	if (options->cluster && !(command->options & OPTIONS_CLUSTER))
		return usage_error(err, "%s cannot act on a cluster", command->name);
	if (!options->cluster && options->hosts.count)
		return usage_error(err, "--host goes with --cluster only");
	if (options->cluster && options_check_for_cluster(options, command->kept ?: "", err))
		return EXIT_USAGE;
	if (command->function == command_model_export)
		return check_result_file(options->arguments.words[0], "safetensors", err);
	if (options->features)
		return check_result_file(options->features, "npy", err);
	return check_result_file(options->chart, "svg", err);
}

/* The other commands compute little or nothing, but must refuse a device that is not there too. */
static int open_device(const struct command *command, struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	bool computes = !options->cluster && command->function != command_compact_design &&
		((command->options & OPTIONS_SCAN) || command->function == command_doctor ||
		 (command->function == command_train && options->recipe.split));
	bool idle = !computes && !strcmp(options->device, "auto") &&
		options->precision != PRECISION_FP16;

	return device_open(&run->device, idle ? "cpu" : options->device, options->precision, err);
}

static json_t *joules_each(double joules, uint64_t count)
{
	return count && isfinite(joules) ? json_real(joules / (double)count) : NULL;
}

static json_t *describe_device(const struct run *run)
{
	bool int8 = run->labeller && run->labeller->backbone.int8;
	const struct gpu *gpu = int8 ? NULL : device_gpu(&run->device);
	const char *precision = gpu ? "fp16" : "fp32";
	uint64_t count = run->counts.computed;
	double cpu = run->cpu_joules, card = run->gpu_joules;

	return json_pack("{sf ss ss ss* sI sI so* so* so*}", "labelling_seconds",
			 run->labelling_seconds, "device", gpu ? gpu->facts.name : "cpu",
			 "precision", int8 ? "int8" : precision, "card",
			 gpu ? gpu->facts.card : NULL, "gpu_computed",
			 (json_int_t)run->counts.gpu_computed, "gpu_decoded",
			 (json_int_t)run->counts.gpu_decoded, "joules_per_photo",
			 joules_each(isnan(cpu + card) ? fmax(cpu, card) : cpu + card, count),
			 "cpu_joules_per_photo", joules_each(cpu, count), "gpu_joules_per_photo",
			 joules_each(card, count));
}

static int write_stats(struct draft *draft, const struct run *run, double seconds,
		       struct error *err)
{
	const struct label_counts *counts = &run->counts;
	json_t *stats = json_pack(
		"{sI sI sI sI sI sf sI sI sI sI sI sI sI so*}", "photos",
		(json_int_t)counts->photos, "computed", (json_int_t)counts->computed, "reused",
		(json_int_t)counts->reused, "skipped", (json_int_t)counts->skipped, "bytes_read",
		(json_int_t)counts->bytes_read, "seconds", seconds, "other_files",
		(json_int_t)counts->other_files, "excluded", (json_int_t)counts->excluded,
		"deleted", (json_int_t)counts->deleted, "unreachable",
		(json_int_t)counts->unreachable, "copies_read", (json_int_t)counts->copies_read,
		"copies_written", (json_int_t)counts->copies_written, "bytes_written",
		(json_int_t)counts->bytes_written, "cursor",
		run->cursor < 0 ? NULL : json_integer(run->cursor));
	bool failed = json_object_update_new(stats, describe_device(run)) ||
		(run->more_stats && json_object_update(stats, run->more_stats)) ||
		records_write_json(draft->stream, stats);

	json_decref(stats);
	return failed ? error_memory(err) : draft_commit(draft, err);
}

/* The summary's file is opened first, so that a bad name fails before hours of work, not after. */
static int execute(const struct command *command, struct run *run, struct error *err)
{
	double start = clock_seconds();
	struct draft stats = { 0 };
	int ret;

	ret = check_request(command, &run->options, err);
	if (!ret)
		ret = open_device(command, run, err);
	if (!ret)
		ret = check_result_file(run->options.stats, NULL, err);
	if (!ret && run->options.stats)
		ret = draft_open(&stats, run->options.stats, err);
	if (!ret)
		ret = command->function(run, err);
	ret = run_report_missing(run, ret, err);
	progress_hide();
	if (ret >= 0 && ret != EXIT_USAGE) {
		int late = output_flush(err);

		if (!late && stats.stream)
			late = write_stats(&stats, run, clock_seconds() - start, err);
		if (late)
			ret = late;
	}
	draft_abandon(&stats);
	return ret;
}

/* Some commands take the model as their argument. */
static int attach_hints(const struct command *command, struct options *options, struct error *err)
{
	bool is_argument = options->arguments.count &&
		(!strcmp(command->name, "model use") || !strcmp(command->name, "model inspect"));

	return onnx_options_attach(
		&options->onnx_options,
		is_argument ? (const char **)options->arguments.words : &options->model, err);
}

int main(int argc, char **argv)
{
	const struct command *command = find_command(argc - 1, argv + 1);
	struct run run = { .cursor = -1, .cpu_joules = NAN, .gpu_joules = NAN };
	struct error err;
	int ret, words;

	terminal_start();
	signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then an error like a full disk */
	if (!command)
		return run_without_command(argc - 1, argv + 1);

	run.command = command->name;
	words = strchr(command->name, ' ') ? 2 : 1;
	ret = options_parse(&run.options, command->options, argc - words, argv + words, &err);
	if (!ret)
		ret = attach_hints(command, &run.options, &err);
	if (ret)
		ret = EXIT_USAGE;
	else if (run.options.help)
		print_help(command);
	else
		ret = execute(command, &run, &err);
	run_release(&run);

	if (ret == EXIT_USAGE)
		log_error("%s; see 'ndpipe %s --help'", err.message, command->name);
	else if (ret < 0)
		log_error("%s", err.message);
	/* Dying of the signal tells the shell to stop a script too. */
	if (run.signal)
		raise(run.signal);
	return ret < 0 ? EXIT_FAILED : ret;
}
