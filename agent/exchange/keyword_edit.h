/* SPDX-License-Identifier: MIT */
/*
 * Deciding how a sidecar's keywords change. Photo managers read only the first keyword field that
 * exists, so a field that exists for our labels also gets copies of the user's keywords. The copies
 * are recorded: they then follow their originals, and one that the user has removed is not made
 * again.
 *
 * Several photos may share photo.xmp, so it also records the origin of each copy from outside: the
 * extension of the photo that has the keyword, a slash, and the keyword's name.
 */
#pragma once

#include "exchange/keywords.h"

struct keyword_request {
	const struct keywords *present, *copies; /* the sidecar's, and its record */
	bool untouched; /* it holds nothing but what we wrote */
	const struct keywords *outside; /* the user's, from the photos and their other sidecars */
	const struct keywords *withheld; /* those of photos that are too private for it */
	const struct keywords *origins; /* of @outside; NULL if no other photo can share it */
	const struct keywords *recorded_origins;
	const char *prefix;
	const struct word_list *labels;
};

struct keyword_edit {
	bool *removed; /* for each one that is present */
	struct keywords added;
	struct keywords copies; /* the new record */
	struct keywords origins; /* likewise */
};

/* On failure too, release @edit. */
int keyword_edit_plan(struct keyword_edit *edit, const struct keyword_request *request,
		      struct error *err);
void keyword_edit_release(struct keyword_edit *edit);

/* Add to @list those of @from that are the user's and no copies, as coming from @source. */
int keywords_add_originals(struct keywords *list, const struct keywords *from,
			   enum keyword_source source, struct error *err);

/* Add to @origins that @photo has @keyword. */
int keyword_origins_add(struct keywords *origins, const char *photo, const struct keyword *keyword,
			struct error *err);

/* Whether @origins says so. Returns 1 or 0. */
int keyword_origins_have(const struct keywords *origins, const char *photo,
			 const struct keyword *keyword, struct error *err);
