/* SPDX-License-Identifier: MIT */
/*
 * Deciding how a sidecar's keywords change. Photo managers read only the first keyword field that
 * exists, so a field that exists for our labels also gets copies of the user's keywords. The copies
 * are recorded: they then follow their originals, and one that the user has removed is not made
 * again.
 */
#pragma once

#include "exchange/keywords.h"

struct keyword_request {
	const struct keywords *present, *copies; /* the sidecar's, and its record */
	bool untouched; /* it holds nothing but what we wrote */
	const struct keywords *outside; /* the user's, from the photos and their other sidecars */
	const char *prefix;
	const struct word_list *labels;
};

struct keyword_edit {
	bool *removed; /* for each one that is present */
	struct keywords added;
	struct keywords copies; /* the new record */
};

/* On failure too, release @edit. */
int keyword_edit_plan(struct keyword_edit *edit, const struct keyword_request *request,
		      struct error *err);
void keyword_edit_release(struct keyword_edit *edit);

/* Add to @list those of @from that are the user's and no copies, as coming from @source. */
int keywords_add_originals(struct keywords *list, const struct keywords *from,
			   enum keyword_source source, struct error *err);
