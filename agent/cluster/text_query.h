/* SPDX-License-Identifier: MIT */
/* Giving a search by words its text, which only one host computes. */
#pragma once

#include "cluster/peer_group.h"
#include "ops/search.h"

struct text_search {
	struct search_request *search; /* it has its view and its label, and gets its text */
	download_progress *progress; /* these three may be NULL */
	/* Have a running agent do @request. Returns false if none has. */
	bool (*ask_agent)(void *context, const struct text_request *request,
			  struct text_result *result);
	void *context;
};

/*
 * The text stays empty if no store wants one, and lasts until the group is released. This fails
 * with ERROR_BAD_TEXT if the model cannot read the words.
 */
int text_query_find(struct peer_group *peer_group, const struct text_search *wanted,
		    struct error *err);
