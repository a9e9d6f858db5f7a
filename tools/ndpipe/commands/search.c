// SPDX-License-Identifier: MIT
/* ndpipe search and suggest */
#include "base/log.h"
#include "base/text.h"
#include "cluster/text_query.h"
#include "daemon/agent_socket.h"
#include "tools/ndpipe/example_photo.h"
#include "tools/ndpipe/terminal.h"
#include "tools/ndpipe/wrong_labels.h"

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
			return usage_error(err, "the words are over the limit of %s bytes",
					   text_number(LABEL_LENGTH_LIMIT));
		end = stpcpy(stpcpy(end, end > label ? " " : ""), word);
		while (end > label && end[-1] == ' ')
			*--end = '\0';
	}
	return *label ? 0 : usage_error(err, "search needs some words, or --like PHOTO");
}

static void explain_nothing(const struct search_request *request,
			    const struct search_result *result)
{
	char hints[1024] = "";

	for (size_t i = 0; i < result->hints.count; i++)
		snprintf(hints + strlen(hints), sizeof(hints) - strlen(hints), "%s%s",
			 i ? ", " : "", result->hints.words[i]);
	if (request->text.count)
		log_note("no photo matches '%s' with a score of %g or more (see --min-score)%s%s%s",
			 request->label, request->min_text_score, *hints ? ". Did you mean: " : "",
			 hints, *hints ? "?" : "");
	else if (result->classes_matched)
		log_note("no photo scores %g or more for '%s' (see --min-score)",
			 request->min_score, request->label);
	else if (*hints)
		log_note("no label matches '%s'. Did you mean: %s?", request->label, hints);
	else if (result->has_labels)
		log_note("no label matches '%s'; 'ndpipe search --like PHOTO' finds photos by "
			 "example",
			 request->label);
	else if (result->model)
		log_note("%s gives features but no labels: use --like", result->model);
}

/* Loading the text tower takes far longer than running it once. */
static bool ask_agent(void *context, const struct text_request *request, struct text_result *result)
{
	struct run *run = context;

	return agent_ask(catalog_folder(run->catalog), &text_operation, request, result,
			 &run->pool);
}

static int find_text(struct search_request *request, struct run *run, struct error *err)
{
	struct text_search wanted = { .search = request,
				      .progress = progress_download,
				      .ask_agent = run->options.cluster ? NULL : ask_agent,
				      .context = run };
	int ret = text_query_find(&run->peer_group, &wanted, err);

	return ret == ERROR_BAD_TEXT ? EXIT_USAGE : ret;
}

/* No store sends more than the limit, so what is left over is little. */
static int print_hit(void *context, struct host *host, const void *row, struct error *err)
{
	const struct run *run = run_of(host);
	bool *more = context;

	*more = run->options.limit && run->counts.photos == (uint64_t)run->options.limit;
	return *more ? 0 : host_print_row(host, row, err);
}

/* Say what the rows leave unsaid. Returns the exit code. */
static int conclude(struct run *run, const struct search_request *request,
		    const struct search_result *result)
{
	struct error advice;

	if (request->kind == SEARCH_LABEL && !run->counts.photos)
		explain_nothing(request, result);
	if (request->kind == SEARCH_LABEL &&
	    search_advise_model(result, run->options.cluster, &advice))
		log_note("%s", advice.message);
	if (request->kind == SEARCH_WORTH_TEACHING && !result->is_trained)
		log_note(
			"no head '%s' is trained on this model and fit, so these are only a varied "
			"sample",
			request->head);
	if (result->more && run->options.format == OUTPUT_TABLE)
		log_note("these are the best %s; --limit 0 shows all",
			 text_number(run->counts.photos));
	run->counts.skipped = result->damaged;
	if (!result->damaged)
		return EXIT_DONE;
	log_warning("left out %s photo%s with damaged features: run 'ndpipe check'",
		    text_number(result->damaged), text_plural(result->damaged));
	return EXIT_SKIPPED;
}

/* @request has its kind, and its label or head. */
static int run_search(struct run *run, struct search_request *request, struct error *err)
{
	struct search_result result;
	bool more = false;
	struct peer_request call = { .operation = &search_operation,
				     .request = request,
				     .visit = print_hit,
				     .context = &more,
				     .result = &result };
	int ret = run_choose_view(run, &request->view, err);

	search_set_min_score(request, run->options.min_score);
	request->limit = run->options.limit;
	request->top = run->options.top;
	if (!ret)
		ret = run_open_peer_group(run, ROLE_STORE, err);
	if (!ret && request->kind == SEARCH_LIKE)
		ret = example_photo_find(request, run, err);
	if (!ret && request->kind == SEARCH_LABEL)
		ret = find_text(request, run, err);
	if (!ret)
		ret = peer_group_call(&run->peer_group, &call, err);
	if (ret)
		return ret;
	run_begin_rows(run);
	ret = output_flush(err);
	if (ret)
		return ret;
	result.more |= more;
	return conclude(run, request, &result);
}

int command_search(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	char label[LABEL_LENGTH_LIMIT + 1];
	int ret;

	if (options->like && options->arguments.count)
		return usage_error(err, "search takes words or --like, not both");
	if (options->like)
		return run_search(run, &(struct search_request){ .kind = SEARCH_LIKE }, err);
	ret = join_words(label, options, err);
	if (ret)
		return ret;
	/* With --cluster, the model and the limits are only for the photo of --like. */
	if (options->cluster && options_check_for_cluster(options, "", err))
		return EXIT_USAGE;
	return run_search(run, &(struct search_request){ .kind = SEARCH_LABEL, .label = label },
			  err);
}

int command_suggest(struct run *run, struct error *err)
{
	struct search_request request = { .kind = SEARCH_WORTH_TEACHING,
					  .head = run->options.head ?: DEFAULT_HEAD };

	if (head_check_name(request.head, err))
		return EXIT_USAGE;
	run->options.head = NULL; /* it need not exist yet, so the view has every head */
	if (run->options.wrong)
		return print_wrong_labels(run, request.head, err);
	if (run->options.cluster)
		return usage_error(err, "suggest cannot act on a cluster, except with --wrong");
	return run_search(run, &request, err);
}
