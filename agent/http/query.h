/* SPDX-License-Identifier: MIT */
/* The parameters in a request's address. */
#pragma once

#include "ops/dataset/serve_to_pytorch.h"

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
	QUERY_CURSOR = 1 << 6,
	QUERY_BATCH = 1 << 7,
	QUERY_KEY = 1 << 8,
	QUERY_DIGEST = 1 << 9,
	QUERY_ANY = 1 << 10, /* all are passed over: a page's are for its script */
	QUERY_WRONG = 1 << 11,
};

/* Strings are borrowed, and NULL unless they were given. */
struct query {
	const char *head, *label, *host, *after, *ids;
	int64_t id; /* of the photo in the path, or in "like"; or 0 */
	int64_t top, limit, offset, size, cursor, afresh, approximate, labels_only, wrong;
	enum batch_form form;
	double min_score; /* or NaN */
	struct digest sha256, key; /* or zero */
	unsigned int given;
};

void query_init(struct query *query);

/*
 * @value may be NULL. It was sent with @size bytes, so a shorter one had a NUL. Fails with -EINVAL.
 */
int query_set(struct query *query, unsigned int groups, const char *name, const char *value,
	      size_t size, struct error *err);

/* Returns how many ids @text has, with commas between them, or 0 if it is no such list. */
size_t query_list_ids(int64_t ids[BATCH_PHOTO_LIMIT], const char *text);

/* Whether @path fits @pattern, in which '#' stands for a photo's id. */
bool query_match_path(struct query *query, const char *pattern, const char *path);
