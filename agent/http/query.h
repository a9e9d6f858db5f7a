/* SPDX-License-Identifier: MIT */
/* The parameters in a request's address. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

/* The deepest that a list of photos can be paged. */
#define ROW_LIMIT 10000

/* A route takes some of these groups. */
enum {
	QUERY_HEAD = 1 << 0,
	QUERY_TOP = 1 << 1,
	QUERY_PAGE = 1 << 2,
	QUERY_SEARCH = 1 << 3,
	QUERY_HOST = 1 << 4,
	QUERY_THUMBNAIL = 1 << 5,
	QUERY_ANY = 1 << 6, /* all are passed over: a page's are for its script */
};

/* Strings are borrowed, and NULL unless they were given. */
struct query {
	const char *head, *label, *host;
	int64_t id; /* of the photo in the path, or in "like"; or 0 */
	int64_t top, limit, offset, size;
	double min_score; /* or NaN */
	struct digest sha256; /* or zero */
	unsigned int given;
};

void query_init(struct query *query);

/* @value, which may be NULL, has @size bytes and a NUL. Fails with -EINVAL. */
int query_set(struct query *query, unsigned int groups, const char *name, const char *value,
	      size_t size, struct error *err);

/* Whether @path fits @pattern, in which '#' stands for a photo's id. */
bool query_match_path(struct query *query, const char *pattern, const char *path);
