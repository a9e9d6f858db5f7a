/* SPDX-License-Identifier: MIT */
/*
 * What teaching and exams share: finding labelled photos at a site, and bringing them into its
 * catalog. Paths are absolute. No transaction may be open, but for the last two functions.
 */
#pragma once

#include "exchange/lessons.h"
#include "label/site.h"

/* The folder is not at this site, or holds nothing to learn from. */
#define ERROR_NOTHING_THERE (-ENOMEDIUM)

/* For @lessons that are filled already. */
int gather_listed(struct site *site, const struct lessons *lessons, struct error *err);

/*
 * These fill @lessons from @folder, or from the site's libraries that lie in it. With a @filter,
 * which takes the right to list folders, those that are empty are named.
 */
int gather_folders(struct site *site, struct lessons *lessons, const char *folder,
		   const struct filter *filter, struct error *err);
int gather_sidecars(struct site *site, struct lessons *lessons, const char *folder,
		    struct error *err);

/* How well a site can tell which photo a lesson is about, from worst to best. */
enum finding {
	FOUND_NOTHING,
	FOUND_UNUSABLE, /* a folder, say, or a file that does not decode */
	FOUND_DELETED,
	FOUND_PHOTO,
	FOUND_DIGEST, /* the very one that the lesson names */
};

/* Returns an enum finding, or an error. With @removing, a file need not decode. */
int gather_find(struct site *site, const struct lesson *lesson, bool removing, struct photo *photo,
		struct error *err);

/* The content that a lesson is about. If it has none, *@content is 0 and the lesson is refused. */
int gather_content(struct site *site, struct lessons *lessons, const struct lesson *lesson,
		   bool removing, int64_t *content, struct error *err);
