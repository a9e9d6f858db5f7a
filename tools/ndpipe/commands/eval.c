// SPDX-License-Identifier: MIT
/* ndpipe eval */
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "ops/teach/eval_report.h"
#include "tools/ndpipe/send_labels.h"

#define ROW_COLUMNS "path", "labels", "predicted", "missed", "right", "taught", "path_base64"

static const char *const plain_columns[] = { ROW_COLUMNS, NULL };
static const char *const hosted_columns[] = { ROW_COLUMNS, "host", NULL };

static int add_photo(void *evaluation, struct host *host, const void *photo, struct error *err)
{
	return evaluation_add(evaluation, host_shown_name(host), photo, err);
}

/* For the caller to free; NULL for want of memory. */
static char *describe_for_people(const struct evaluation *evaluation,
				 const struct evaluated_photo *photo)
{
	const struct class_name *classes = evaluation_head_of(evaluation, photo)->classes;
	const char *host = evaluation->heads[photo->head].host;
	const struct scored_photo *scored = &photo->scored;
	char *line = NULL;
	size_t size;
	FILE *out = open_memstream(&line, &size);

	if (!out)
		return NULL;
	fprintf(out, "%s  %s%s%s%s ", scored->right ? "right" : "wrong", host ?: "",
		host ? ":" : "", scored->path, scored->taught ? " (taught)" : "");
	for (size_t i = 0; i < scored->labels.count; i++)
		fprintf(out, "%s%s", i ? ", " : " is ", scored->labels.words[i]);
	fputs(scored->given ? "; gets" : "; gets no label, but is nearest to", out);
	for (size_t i = 0; i < MAX(scored->given, 1); i++)
		fprintf(out, "%s %s %.0f%%", i ? "," : "", classes[scored->ranked[i].index].name,
			100 * scored->ranked[i].score);
	fclose(out);
	return line;
}

static int print_rows(const struct options *options, const struct evaluation *evaluation,
		      struct error *err)
{
	const char *const *columns = options->cluster ? hosted_columns : plain_columns;

	if (options->format == OUTPUT_CSV)
		records_write_csv_header(stdout, columns);
	for (size_t i = 0; i < evaluation->count; i++) {
		const struct evaluated_photo *photo = &evaluation->photos[i];
		char *line = describe_for_people(evaluation, photo);
		int ret;

		if (!line)
			return error_memory(err);
		ret = output_record(options->format, columns, photo->scored.path,
				    eval_report_photo(evaluation, photo), line, err);
		free(line);
		if (ret)
			return ret;
	}
	return output_flush(err);
}

/* People get the single figures first, and the two subsets only if there are photos of both. */
static json_t *arrange_for_people(json_t *summary)
{
	static const char *const last[] = { "taught", "untaught", "classes", "confusions",
					    "reliability" };
	bool both = true;

	for (size_t i = 0; i < 2; i++)
		both &= json_integer_value(
				json_object_get(json_object_get(summary, last[i]), "photos")) > 0;
	for (size_t i = 0; i < ARRAY_SIZE(last); i++) {
		json_t *value = json_incref(json_object_get(summary, last[i]));

		json_object_del(summary, last[i]);
		if (i < 2 && !both) {
			json_decref(value);
		} else if (json_object_set_new(summary, last[i], value)) {
			json_decref(summary);
			return NULL;
		}
	}
	return summary;
}

static int print_summary(enum output_format format, const char *head, int version,
			 const struct evaluation *evaluation, struct error *err)
{
	json_t *summary = json_pack("{ss so}", "head", head, "version",
				    version < 0 ? json_null() : json_integer(version));

	if (json_object_update_new(summary, eval_report_summary(evaluation))) {
		json_decref(summary);
		return error_memory(err);
	}
	return output_object(format, format == OUTPUT_TABLE ? arrange_for_people(summary) : summary,
			     err);
}

static void warn_of_unknown_classes(const struct evaluation *evaluation, const char *head)
{
	for (size_t name = 0; name < evaluation->names.count; name++) {
		bool known = true;

		for (size_t i = 0; i < evaluation->head_count; i++)
			known &= evaluation->heads[i].starts[name] <
				evaluation->heads[i].starts[name + 1];
		if (!known)
			log_warning("the head '%s' has no class '%s', so that class scores 0", head,
				    evaluation->names.words[name]);
	}
}

/* Say where the figures could mislead. */
static void remark(const struct evaluation *evaluation, const char *head, int version)
{
	size_t taught = 0, several = 0;

	for (size_t i = 0; i < evaluation->count; i++) {
		taught += evaluation->photos[i].scored.taught;
		several += evaluation->photos[i].scored.labels.count > 1;
	}
	warn_of_unknown_classes(evaluation, head);
	if (version < 0)
		log_warning("the stores serve different versions of the head '%s': see 'ndpipe "
			    "status --cluster'",
			    head);
	if (taught == evaluation->count)
		log_warning("all of these photos were taught to the head '%s', so the figures say "
			    "little about others: test on photos that it was not taught",
			    head);
	else if (taught)
		log_warning("%s of the %s photos %s taught to the head '%s', which flatters it: go "
			    "by the figures under 'untaught'",
			    text_number(taught), text_number(evaluation->count),
			    taught == 1 ? "was" : "were", head);
	if (several)
		log_note(
			"with several labels a photo, accuracy asks only whether the best class is "
			"one of them: go by mean average precision");
}

static int report(const struct options *options, const char *head, int version,
		  struct evaluation *evaluation, struct error *err)
{
	int ret;

	if (!evaluation->count)
		return error_set(err, ERROR_NOTHING_THERE, "there is no labelled photo to test on");
	ret = evaluation_finish(evaluation, err);
	if (ret)
		return ret;
	if (options->rows)
		ret = print_rows(options, evaluation, err);
	else
		ret = print_summary(options->format, head, version, evaluation, err);
	if (!ret)
		remark(evaluation, head, version);
	return ret;
}

int command_eval(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	const char *folder = options->arguments.count ? options->arguments.words[0] : NULL;
	struct eval_request request = { .head = options->head ?: DEFAULT_HEAD,
					.version = (int)options->version,
					.top = options->rows ? options->top : 1 };
	struct evaluation evaluation = EVALUATION_INIT;
	struct eval_result result = { 0 };
	struct label_call call = { .operation = &eval_operation,
				   .labels = &request.labels,
				   .purpose = LABELS_TO_EVALUATE,
				   .head = request.head,
				   .visit = add_photo,
				   .context = &evaluation,
				   .result = &result };
	int ret;

	if (!options->csv == !folder)
		return usage_error(err, "eval needs one of DIR and --csv FILE");
	ret = read_labels(run, &request.labels, folder, err);
	if (!ret)
		ret = send_labels(run, &call, &result.refused, err);
	label_list_release(&request.labels.list);
	if (!ret)
		ret = report(options, request.head, result.version, &evaluation, err);
	evaluation_release(&evaluation);
	if (ret)
		return ret;
	return conclude_labels(run, result.refused);
}
