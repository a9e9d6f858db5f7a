// SPDX-License-Identifier: MIT
/* What the HTTP server reads: a JSON body, tokens' files, and lines as a path, headers and parameters. */
#include "tests/fuzz/fuzz.h"

#include "http/bodies.h"
#include "http/body.h"
#include "http/door.h"
#include "http/guard.h"
#include "http/query.h"
#include "http/sessions.h"
#include "http/tokens.h"

static void read_body(struct slice data)
{
	static struct review review;
	struct train_options options;
	struct vision vision;
	struct error err;
	json_t *object;

	if (!body_parse_object(&object, data, &err)) {
		if (!bodies_read_review(&review, object, &err))
			require(*review.label && review.photos[review.count - 1].id > 0);
		if (bodies_read_training(&options, object, &err) >= 0)
			require(options.method < METHOD_COUNT);
		if (!bodies_read_vision(&vision, object, &err))
			require(vision.images[vision.count - 1][-1] == ',');
	}
	json_decref(object);
}

static void read_lines(char *text)
{
	const char *path = strsep(&text, "\n");
	struct guard guard = { .admin = &(struct digest){ { 1 } }, .state = "/nonexistent" };
	struct session session;
	struct papers papers;
	struct query query;
	struct error err;

	papers.authorization = strsep(&text, "\n");
	papers.session = strsep(&text, "\n");
	papers.host = strsep(&text, "\n");
	papers.origin = strsep(&text, "\n");
	papers.fetch_site = papers.fetch_destination = NULL;
	require(!guard_request_scopes(&guard, &papers, &err));
	if (papers.session && session_parse(&session, papers.session))
		require(strlen(papers.session) < SESSION_SIZE && !strchr(papers.session, '/'));
	if (papers.origin && !guard_is_foreign(&papers, false))
		require(strcasestr(papers.origin, papers.host));

	query_init(&query);
	if (query_match_path(&query, "/photos/#/thumbnail", path))
		require(query.id > 0);
	while (text) {
		char *value = strsep(&text, "\n"), *name = strsep(&value, "=");

		if (query_set(&query, QUERY_ANY - 1, name, value, value ? strlen(value) : 0, &err))
			return;
		require(query.limit > 0 && query.offset < ROW_LIMIT && !(query.min_score > 1));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(calloc(1, size + 1), data, size);
	struct digest token;
	struct token named;
	struct error err;

	read_body((struct slice){ data, size });
	require(door_parse_token(&token, text, size, &err) <= TOKEN_LIMIT);
	if (!token_parse(&named, (struct slice){ data, size }, &err))
		require(*named.name && named.scopes < 1U << SCOPE_COUNT);
	read_lines(text);
	free(text);
	return 0;
}
