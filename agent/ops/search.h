/* SPDX-License-Identifier: MIT */
/* "search": the rows of the photos that match, best first. Its records are struct row. */
#pragma once

#include "ops/text_query.h"

enum search_kind {
	SEARCH_LABEL,
	SEARCH_LIKE,
	SEARCH_NEWEST,
	SEARCH_WORTH_TEACHING,
};

struct search_request {
	struct view_request view;
	enum search_kind kind;
	double min_score, min_text_score, min_tag_score; /* see search_set_min_score() */
	int64_t limit; /* of each store's rows, so the caller cuts the merged ones; 0 for all */
	size_t top;

	const char *label; /* of SEARCH_LABEL */
	struct text_query text; /* the same words, if they are to be scored as a text too */
	const char *head; /* of SEARCH_WORTH_TEACHING; it need not exist yet */

	/* Of SEARCH_LIKE, from a struct backbone_offer. */
	struct digest key;
	const half *features;
	size_t feature_count;
	bool approximate; /* an agent may shortlist a large catalog, and so miss a photo */
};

struct search_result {
	bool more; /* the limit cut a store's rows short */
	uint64_t classes_matched;
	uint64_t damaged; /* photos that could not be compared */
	uint64_t other_models; /* stores that searched only labels, for want of the text's model */
	uint64_t stale; /* photos that a text was not scored for, since they await the new model */
	struct word_list hints; /* labels with a similar spelling, if no class matched */
	bool has_labels; /* there is any head */
	bool reads_text; /* the model does */
	bool is_trained; /* the request's @head is */
	const char *model; /* NULL if there are no features */
};

extern const struct operation search_operation;

/* To @given, or if that is NaN to the defaults for the request's kind. */
void search_set_min_score(struct search_request *request, double given);

/* If a search by words could not be run as a text, say so in @advice and return true. */
bool search_advise_model(const struct search_result *result, bool in_cluster, struct error *advice);
