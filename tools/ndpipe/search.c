// SPDX-License-Identifier: MIT
/* ndpipe search */
#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "command.h"
#include "label/query.h"
#include "search/search.h"
#include "terminal.h"

#define DEFAULT_MIN_SCORE 0.1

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

static void explain_unknown(const struct search *search, const char *label)
{
	const struct suggestions *suggestions = &search->suggestions;
	char list[SUGGESTION_COUNT * (WORD_SIZE + 2)] = "", *end = list;
	for (size_t i = 0; i < suggestions->count; i++)
		end = stpcpy(stpcpy(end, i ? ", " : ""), suggestions->best[i].word);
	if (*list)
		log_note("no label matches '%s'. Did you mean: %s?", label, list);
	else if (search->view->name_count)
		log_note(
			"no label matches '%s'; 'ndpipe search --like PHOTO' finds photos by example",
			label);
	else if (search->view->layer_count)
		log_note("%s gives features but no labels: use --like",
			 search->view->layers[0].backbone.model);
}

static int by_label(struct search *search, const char *label, struct error *err)
{
	struct wordnet wordnet;
	int ret;

	if (!wordnet_open(&wordnet))
		log_warning(
			"WordNet is missing, so only the classes' own names match: install wordnet-base");
	ret = search_label(search, &wordnet, label, err);
	wordnet_close(&wordnet);
	if (!ret && !search->classes_matched)
		explain_unknown(search, label);
	else if (!ret && !search->rows)
		log_note("no photo scores %g or more for '%s' (see --min-score)", search->min_score,
			 label);
	return ret;
}

static int by_likeness(struct search *search, const struct run *run, struct error *err)
{
	struct query_photo photo = {
		.path = run->options.like,
		.file_size_limit = run->options.max_file_size,
		.limits = run_decode_limits(run),
		.progress = progress_download,
	};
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

int command_search(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	double usual_min_score = options->like ? -1 : DEFAULT_MIN_SCORE;
	char label[LABEL_LENGTH_LIMIT + 1];
	struct search search = {
		.view = &run->view,
		.min_score =
			(float)(isnan(options->min_score) ? usual_min_score : options->min_score),
		.limit = options->limit,
		.top = options->top,
		.report = run_report_row,
		.context = run,
	};
	int ret;

	if (options->like && options->arguments.count)
		return usage_error(err, "search takes a label or --like, not both");
	ret = (options->like ? 0 : join_words(label, options, err)) ?: run_open_view(run, err);
	if (ret)
		return ret;
	rows_begin(stdout, options->format);
	ret = (options->like ? by_likeness(&search, run, err) : by_label(&search, label, err)) ?:
		output_flush(err);
	if (ret)
		return ret;
	if (search.more && options->format == OUTPUT_TABLE)
		log_note("these are the best %s; --limit 0 shows all", text_number(search.rows));
	run->counts.skipped = search.damaged;
	if (!search.damaged)
		return EXIT_DONE;
	log_warning("left out %s photo%s with damaged features: run 'ndpipe check'",
		    text_number(search.damaged), text_plural(search.damaged));
	return EXIT_SKIPPED;
}
