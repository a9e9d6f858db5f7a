// SPDX-License-Identifier: MIT
/* ndpipe teach --history and --undo, labels rename, merge and remove, and model remove */
#include "cluster/teaching/edits.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/text.h"
#include "cluster/version_registry.h"
#include "exchange/records.h"
#include "ops/teach/batch_list.h"
#include "tools/ndpipe/hosts.h"

static int add_origin(void *context, struct host *host, const void *value, struct error *err)
{
	const struct label_origin_record *record = value;
	json_t *fields = json_pack("{ss so sb ss*}", "head", record->head, "label",
				   records_string(record->label), "negative", record->negative,
				   "host", host_shown_name(host));
	int failed = json_object_update_new(fields, batch_describe(&record->batch));

	failed |= json_array_append_new(
		context, output_describe_path(run_of(host)->options.format, record->path, fields));
	return failed ? error_memory(err) : 0;
}

static int print_origins(struct run *run, struct error *err)
{
	const char *const columns[] = { "path",	 "label",
					"head",	 "negative",
					"batch", "time",
					"by",	 run->options.cluster ? "host" : NULL,
					NULL };
	struct origins_request request = { .head = run->options.head };
	json_t *rows = pool_adopt_json(&run->pool, json_array());
	struct peer_request call = { .operation = &origins_operation,
				     .request = &request,
				     .visit = add_origin,
				     .context = rows };
	int ret = run_resolve_paths(run, err);

	if (ret)
		return ret;
	request.paths = run->paths;
	ret = run_open_peer_group(run, ROLE_STORE, err);
	if (ret)
		return ret;
	ret = peer_group_call(&run->peer_group, &call, err);
	if (ret)
		return ret;
	if (!json_array_size(rows))
		log_note("no photo with a taught label is known by that path");
	return output_list(run->options.format, columns, json_incref(rows), err);
}

/* A table or a CSV shows a list of names as "cat, dog". Returns zero or -1. */
static int join_names(json_t *batch, const char *key)
{
	json_t *joined = json_string(""), *name;
	size_t i;

	json_array_foreach(json_object_get(batch, key), i, name) {
		json_t *longer = joined ? json_pack("s++", json_string_value(joined), i ? ", " : "",
						    json_string_value(name)) :
					  NULL;

		json_decref(joined);
		joined = longer;
	}
	return json_object_set_new(batch, key, joined);
}

int teach_print_history(struct run *run, struct error *err)
{
	static const char *const columns[] = { "batch",	 "time",   "by",     "command",
					       "undoes", "undone", "taught", "removed",
					       "heads",	 "labels", NULL };
	struct batch_filter filter = { .head = run->options.head, .limit = run->options.limit };
	struct batch_list list;
	json_t *batches;
	int ret;

	if (run->options.arguments.count)
		return print_origins(run, err);
	ret = run_call(run, &batch_list_operation, &filter, &list, err);
	if (ret)
		return ret;
	if (!list.count)
		log_note("the history has no batch");
	batches = pool_adopt_json(&run->pool, batch_list_describe(&list));
	for (size_t i = 0; run->options.format != OUTPUT_JSONL && i < json_array_size(batches); i++)
		if (join_names(json_array_get(batches, i), "heads") ||
		    join_names(json_array_get(batches, i), "labels"))
			return error_memory(err);
	return output_list(run->options.format, columns, json_incref(batches), err);
}

static void advise(const struct run *run, const struct edit *edit)
{
	const struct edit_result *result = &edit->result;
	const char *cluster = run->cluster ? " --cluster DIR" : "";

	if (result->kept)
		log_note("%s of the batch's changes stayed, since later ones have overtaken them",
			 text_number(result->kept));
	for (size_t i = 0; i < result->trained_heads.count; i++)
		log_note("the serving version predicts as before: run 'ndpipe train --head %s%s'",
			 result->trained_heads.words[i], cluster);
	if (edit->request.action == EDIT_REMOVE_HEAD && result->counts.removed)
		log_note("its taught labels went too: 'ndpipe teach --undo %" PRId64
			 "' brings them back",
			 result->batch);
}

static int make_edit(struct run *run, struct edit *edit, struct error *err)
{
	int ret;

	if (edit->request.head && head_check_name(edit->request.head, err))
		return EXIT_USAGE;
	run_sign_batch(&edit->request.batch);
	ret = run_open_peer_group(run, ROLE_STORE, err);
	if (ret)
		return ret;
	ret = peer_group_edit(&run->peer_group, edit, err);
	if (ret)
		return ret;
	ret = output_object(run->options.format, edit_describe(edit), err);
	if (!ret)
		advise(run, edit);
	return ret;
}

/* A table shows the number as "1,234". */
static int parse_batch(int64_t *number, const char *text, struct error *err)
{
	char digits[TEXT_NUMBER_SIZE] = "";
	size_t length = 0;

	for (; *text && length + 1 < sizeof(digits); text++)
		if (*text != ',')
			digits[length++] = *text;
	return setting_number(number, &(struct setting){ .least = 1, .most = INT64_MAX },
			      *text ? "" : digits, err);
}

int teach_undo(struct run *run, struct error *err)
{
	const struct word_list *arguments = &run->options.arguments;
	struct edit edit = { .request = { .action = EDIT_UNDO, .head = run->options.head } };

	if (arguments->count > 1)
		return usage_error(err, "--undo takes one batch at a time");
	if (arguments->count && parse_batch(&edit.undoes, arguments->words[0], err))
		return usage_error(err, "'%s' is no batch's number", arguments->words[0]);
	return make_edit(run, &edit, err);
}

/* Unless they are removed, the last argument is what the others become. */
static int edit_labels(struct run *run, enum edit_action action, struct error *err)
{
	struct word_list labels = run->options.arguments;
	struct edit edit = { .request = { .action = action,
					  .head = run->options.head ?: DEFAULT_HEAD } };

	for (size_t i = 0; i < labels.count; i++) {
		labels.words[i] = text_trim(labels.words[i]);
		if (taught_check_label(labels.words[i], err))
			return EXIT_USAGE;
	}
	if (action != EDIT_REMOVE)
		edit.request.into = labels.words[--labels.count];
	if (labels.count > EDIT_LABELS_LIMIT)
		return usage_error(err, "%s takes at most %s labels at a time", run->command,
				   text_number(EDIT_LABELS_LIMIT));
	edit.request.labels = labels;
	return make_edit(run, &edit, err);
}

int command_labels_rename(struct run *run, struct error *err)
{
	return edit_labels(run, EDIT_RENAME, err);
}

int command_labels_merge(struct run *run, struct error *err)
{
	return edit_labels(run, EDIT_MERGE, err);
}

int command_labels_remove(struct run *run, struct error *err)
{
	return edit_labels(run, EDIT_REMOVE, err);
}

int command_model_remove(struct run *run, struct error *err)
{
	struct edit edit = { .request = { .action = EDIT_REMOVE_HEAD, .head = run->options.head } };
	int ret;

	if (!run->options.head)
		return usage_error(err, "model remove needs --head NAME");
	if (!strcmp(run->options.head, BASE_HEAD))
		return usage_error(err, "the head '" BASE_HEAD "' is the model's own, and stays");
	if (run->options.cluster)
		return error_set(err, -ENOTSUP, CLUSTER_KEEPS_HEADS);
	ret = run_open_catalog(run, CATALOG_PEEK, err);
	if (!ret)
		ret = registry_is_kept(run->catalog, err);
	if (ret)
		return ret < 0 ? ret : error_set(err, -ENOTSUP, CLUSTER_KEEPS_HEADS);
	return make_edit(run, &edit, err);
}
