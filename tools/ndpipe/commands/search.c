// SPDX-License-Identifier: MIT
/* ndpipe search */
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "kernels/cpu/vector.h"
#include "tools/ndpipe/offers.h"
#include "search/search.h"

/* So that "search golden retriever" needs no quotes. */
static int join_words(char label[LABEL_LENGTH_LIMIT + 1], const struct options *options,
		      struct error *err)
{
	char *end = label;

	*end = '\0';
	for (size_t i = 0; i < options->arguments.count; i++) {
		const char *word =
			options->arguments.words[i] + strspn(options->arguments.words[i], " ");

		if (end - label + !!i + strlen(word) > LABEL_LENGTH_LIMIT)
			return usage_error(err, "the label is over the limit of %s bytes",
					   text_number(LABEL_LENGTH_LIMIT));
		end = stpcpy(stpcpy(end, end > label ? " " : ""), word);
		while (end > label && end[-1] == ' ')
			*--end = '\0';
	}
	return *label ? 0 : usage_error(err, "search needs a label, or --like PHOTO");
}

static void explain_nothing(const struct search *search, const char *label)
{
	const struct suggestions *suggestions = &search->suggestions;
	char list[SUGGESTION_COUNT * (WORD_SIZE + 2)] = "", *end = list;
	const struct view *view = search->view;

	for (size_t i = 0; i < suggestions->count; i++)
		end = stpcpy(stpcpy(end, i ? ", " : ""), suggestions->best[i].word);
	if (search->classes_matched)
		log_note("no photo scores %g or more for '%s' (see --min-score)", search->min_score,
			 label);
	else if (*list)
		log_note("no label matches '%s'. Did you mean: %s?", label, list);
	else if (!view || view->name_count)
		log_note(
			"no label matches '%s'; 'ndpipe search --like PHOTO' finds photos by example",
			label);
	else if (view->layer_count)
		log_note("%s gives features but no labels: use --like",
			 view->layers[0].backbone.model);
}

static int by_label(struct search *search, const char *label, struct error *err)
{
	int ret = search_word(search, label, err);

	if (!ret && !search->rows)
		explain_nothing(search, label);
	return ret;
}

static int by_likeness(struct search *search, const struct run *run, struct error *err)
{
	struct query_photo photo = run_query_photo(run);
	const struct backbone *backbone;
	float *features;
	int ret;

	ret = search_choose_backbone(search->view, &backbone, err);
	if (ret || !backbone)
		return ret;
	features = calloc(backbone->feature_count, sizeof(*features));
	if (!features)
		return error_memory(err);
	ret = query_features(run->catalog, backbone, &photo, features, err) ?:
		search_like(search, backbone, features, err);
	free(features);
	return ret;
}

static int read_usage(struct search *search, char label[LABEL_LENGTH_LIMIT + 1],
		      const struct options *options, struct error *err)
{
	double usual_min_score = options->like ? -1 : DEFAULT_MIN_SCORE;

	search->min_score =
		(float)(isnan(options->min_score) ? usual_min_score : options->min_score);
	search->limit = options->limit;
	search->top = options->top;
	if (options->like && options->arguments.count)
		return usage_error(err, "search takes a label or --like, not both");
	return options->like ? 0 : join_words(label, options, err);
}

static int conclude(struct run *run, const struct search *search, struct error *err)
{
	int ret = output_flush(err);

	if (ret)
		return ret;
	if (search->more && run->options.format == OUTPUT_TABLE)
		log_note("these are the best %s; --limit 0 shows all", text_number(search->rows));
	run->counts.skipped = search->damaged;
	if (!search->damaged)
		return EXIT_DONE;
	log_warning("left out %s photo%s with damaged features: run 'ndpipe check'",
		    text_number(search->damaged), text_plural(search->damaged));
	return EXIT_SKIPPED;
}

int command_search(struct run *run, struct error *err)
{
	struct search search = { .view = &run->view, .report = run_report_row, .context = run };
	char label[LABEL_LENGTH_LIMIT + 1];
	int ret = read_usage(&search, label, &run->options, err) ?: run_open_view(run, err);

	if (ret)
		return ret;
	rows_begin(stdout, run->options.format);
	ret = run->options.like ? by_likeness(&search, run, err) : by_label(&search, label, err);
	return ret ?: conclude(run, &search, err);
}

static int put_example(struct bytes *data, struct peer_group *peer_group, struct error *err)
{
	struct backbone backbone;
	float *features;
	int ret = offers_choose_example(peer_group, &backbone, &features, err);

	if (!ret)
		codec_put_digest(data, &backbone.key);
	/* They were halves before, so nothing is lost. */
	for (size_t i = 0; !ret && i < backbone.feature_count; i++) {
		half value;

		cpu_to_half(&value, &features[i], 1);
		bytes_add(data, &value, sizeof(value));
	}
	free(features);
	return ret;
}

static int ask_stores(struct peer_group *peer_group, const struct search *search, const char *label,
		      struct error *err)
{
	struct message request = { json_pack(
		"{ss sf sI sI}", "kind", "search", "min_score", (double)search->min_score, "limit",
		(json_int_t)search->limit, "top", (json_int_t)search->top) };
	int ret;

	codec_put_text(&request.data, run_of(peer_group)->options.head);
	codec_put_text(&request.data, label);
	ret = label ? 0 : put_example(&request.data, peer_group, err);
	ret = ret ?: peer_group_ask(peer_group, &request, false, err);
	message_release(&request);
	return ret;
}

/* No store sends more than the limit, so what is left over is little. */
static int print_hit(struct host *host, void *context, struct error *err)
{
	struct search *search = context;

	search->more = search->limit && search->rows == search->limit;
	search->rows += !search->more;
	return search->more ? 0 : host_print_row(host, err);
}

static void add_up(struct search *search, const struct peer_group *peer_group)
{
	struct suggestions *suggestions = &search->suggestions;

	search->classes_matched = peer_group_sum(peer_group, "matched");
	search->damaged = peer_group_sum(peer_group, "skipped");
	peer_group_for_each(host, peer_group) {
		const json_t *hints = host_result(host, "hints");

		search->more |= json_is_true(host_result(host, "more"));
		if (json_array_size(hints) <= suggestions->count)
			continue;
		suggestions->count = MIN(json_array_size(hints), SUGGESTION_COUNT);
		for (size_t i = 0; i < suggestions->count; i++)
			text_copy(suggestions->best[i].word,
				  json_string_value(json_array_get(hints, i)));
	}
}

int command_search_across(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	char label[LABEL_LENGTH_LIMIT + 1];
	struct search search = { 0 };
	struct peer_group peer_group = { 0 };
	int ret = read_usage(&search, label, options, err);

	if (!ret && !options->like)
		ret = options_check_across(options, "", err) ? EXIT_USAGE : 0;
	ret = ret ?: peer_group_open(&peer_group, run, ROLE_STORE, err);
	ret = ret ?: ask_stores(&peer_group, &search, options->like ? NULL : label, err);
	if (!ret)
		rows_begin_hosted(stdout, options->format);
	ret = ret ?: peer_group_merge(&peer_group, peer_group_best_first, print_hit, &search, err);
	ret = ret ?: peer_group_check_present(&peer_group, err);
	add_up(&search, &peer_group);
	if (!ret && !search.rows && !options->like && peer_group_answered(&peer_group))
		explain_nothing(&search, label);
	return peer_group_close(&peer_group, ret ?: conclude(run, &search, err), err);
}
