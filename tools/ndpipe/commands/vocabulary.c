// SPDX-License-Identifier: MIT
/* ndpipe vocabulary show, use, add and reset */
#include "ops/model/vocabulary.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/shared_vocabulary.h"
#include "head/vocabulary.h"
#include "tools/ndpipe/hosts.h"
#include "tools/ndpipe/terminal.h"

/* With --host, it is that member's own. */
static int find_text(struct vocabulary_text *result, struct run *run, struct error *err)
{
	int ret;

	if (!run->options.cluster || run->options.hosts.count)
		return run_call(run, &vocabulary_show_operation, NULL, result, err);
	ret = run_open_peer_group(run, ROLE_BOTH, err);
	if (ret)
		return ret;
	return shared_vocabulary_show(&run->peer_group, &result->text, err);
}

/* As a file that "vocabulary use" takes. A comment may hold any character, and so is cleaned. */
int command_vocabulary_show(struct run *run, struct error *err)
{
	struct vocabulary_text result = { 0 };
	int ret = find_text(&result, run, err);

	for (const char *rest = result.text; !ret && rest && *rest;) {
		size_t length = strcspn(rest, "\r\n");
		char *line = strndup(rest, length);
		char *clean = line ? text_clean(line, TEXT_CELL) : NULL;

		if (clean)
			puts(clean);
		else
			ret = error_memory(err);
		free(clean);
		free(line);
		rest += length + (strncmp(rest + length, "\r\n", 2) ? !!rest[length] : 2);
	}
	return ret;
}

static void show_progress(void *context, uint64_t done, uint64_t total)
{
	progress_show(context, "relabelling ", done, total, "photos");
}

static int change_in_cluster(struct run *run, const struct vocabulary_request *request,
			     struct error *err)
{
	int ret;

	if (run->options.hosts.count)
		return usage_error(err, "a cluster has one vocabulary: leave out --host");
	ret = run_open_peer_group(run, ROLE_BOTH, err);
	if (ret)
		return ret;
	return shared_vocabulary_change(&run->peer_group, request, err);
}

static int change(struct run *run, struct vocabulary_request *request, struct error *err)
{
	static struct progress progress;
	int ret = run->options.cluster ? 0 : run_open_labeller(run, NULL, err);

	if (!ret && !run->options.cluster && model_has_text(run->labeller->model))
		ret = run_open_catalog(run, CATALOG_CREATE, err);
	if (ret)
		return ret;
	request->progress = show_progress;
	request->progress_context = &progress;
	if (run->options.cluster)
		ret = change_in_cluster(run, request, err);
	else
		ret = run_call(run, &vocabulary_change_operation, request, NULL, err);
	run->counts = peer_group_counts(&run->peer_group);
	return ret;
}

/* A mistake is found before a model is loaded, with its line's number in the user's text. */
static int check_text(const char *text, struct error *err)
{
	struct class_name *classes;
	size_t count;
	int ret = vocabulary_parse(&classes, &count, text, err);

	class_names_free(classes, count);
	return ret;
}

int command_vocabulary_use(struct run *run, struct error *err)
{
	const char *path = run->options.arguments.words[0];
	size_t size;
	char *text;
	int ret = file_load(path, VOCABULARY_SIZE_LIMIT, &text, &size, err);

	if (ret)
		return ret;
	if (strlen(text) != size)
		ret = error_set(err, -EINVAL,
				"it is not UTF-8 text, but perhaps UTF-16: save it as UTF-8");
	else
		ret = check_text(text, err);
	if (ret)
		error_prefix(err, "%s", path);
	else
		ret = change(run, &(struct vocabulary_request){ .text = text }, err);
	free(text);
	return ret;
}

/* Show each label of @lines as it now stands, so that a slip such as a missing quote is seen. */
static int show_added(struct run *run, const char *lines, struct error *err)
{
	struct class_name *added = NULL, *all = NULL;
	struct vocabulary_text present = { 0 };
	size_t added_count = 0, count = 0;
	int ret = find_text(&present, run, err);

	if (!ret && present.text)
		ret = vocabulary_parse(&all, &count, present.text, err);
	if (!ret)
		ret = vocabulary_parse(&added, &added_count, lines, err);
	for (const struct class_name *class = all; !ret && class < all + count; class ++)
		for (size_t i = 0; i < added_count; i++)
			if (text_same_words(class->name, added[i].name))
				log_note("added: %s%s%s", class->synonyms,
					 *class->ancestors ? ANCESTOR_SEPARATOR : "",
					 class->ancestors);
	class_names_free(added, added_count);
	class_names_free(all, count);
	return ret;
}

int command_vocabulary_add(struct run *run, struct error *err)
{
	const struct word_list *lines = &run->options.arguments;
	struct vocabulary_request request = { .extends = true };
	struct bytes text = { 0 };
	int ret;

	for (size_t i = 0; i < lines->count; i++) {
		bytes_add(&text, lines->words[i], strlen(lines->words[i]));
		bytes_add(&text, "\n", 1);
	}
	bytes_add(&text, "", 1);
	request.text = (const char *)text.data;
	if (text.failed)
		ret = error_memory(err);
	else if (check_text(request.text, err))
		ret = EXIT_USAGE;
	else
		ret = change(run, &request, err);
	if (!ret)
		ret = show_added(run, request.text, err);
	bytes_release(&text);
	return ret;
}

int command_vocabulary_reset(struct run *run, struct error *err)
{
	struct vocabulary_request request = { .text = "" };

	return change(run, &request, err);
}
