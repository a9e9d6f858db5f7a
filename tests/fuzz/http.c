// SPDX-License-Identifier: MIT
/*
 * What the HTTP server reads: a JSON body, tokens' files, and lines as a path, headers and
 * parameters.
 */
#include "tests/fuzz/fuzz.h"

#include "http/routes/json_bodies.h"
#include "http/request_body.h"
#include "http/listener.h"
#include "http/auth/authenticate.h"
#include "http/query.h"
#include "http/auth/sessions.h"
#include "http/auth/tokens.h"
#include "rpc/codec.h"

static void read_body(struct slice data)
{
	static struct review review;
	struct memory_pool pool = { 0 };
	struct train_options options;
	struct vision vision;
	struct error err;
	json_t *object;

	if (!body_parse_object(&object, data, &err)) {
		if (!bodies_read_review(&review, object, &err))
			require(review.count ? *review.label &&
						review.photos[review.count - 1].named.id > 0 :
					       review.options.kind != HEAD_KIND_UNSET);
		for (int action = EDIT_UNDO; action <= EDIT_REMOVE_HEAD; action++) {
			struct edit edit = { .request.action = action };

			if (!bodies_read_edit(&edit, object, &pool, &err))
				require(!codec_check(edit_operation.request, &edit.request, &err));
		}
		if (bodies_read_training(&options, object, &err) >= 0)
			require(options.method < METHOD_COUNT);
		if (!bodies_read_vision(&vision, object, &err))
			require(vision.images[vision.count - 1][-1] == ',');
	}
	pool_release(&pool);
	json_decref(object);
}

static void read_lines(char *text)
{
	const char *path = strsep(&text, "\n");
	struct guard guard = { .admin = &(struct digest){ { 1 } }, .state = "/nonexistent" };
	char name[TOKEN_NAME_LIMIT + 1];
	struct session session;
	struct auth_headers auth_headers;
	struct query query;
	struct error err;

	auth_headers.authorization = strsep(&text, "\n");
	auth_headers.session = strsep(&text, "\n");
	auth_headers.host = strsep(&text, "\n");
	auth_headers.origin = strsep(&text, "\n");
	auth_headers.fetch_site = auth_headers.fetch_destination = NULL;
	require(!guard_request_scopes(&guard, &auth_headers, name, &err));
	if (auth_headers.session && session_parse(&session, auth_headers.session))
		require(strlen(auth_headers.session) < SESSION_SIZE &&
			!strchr(auth_headers.session, '/'));
	if (auth_headers.origin && !guard_is_foreign(&auth_headers, false))
		require(strcasestr(auth_headers.origin, auth_headers.host));

	query_init(&query);
	if (query_match_path(&query, "/photos/#/thumbnail", path))
		require(query.id > 0);
	while (text) {
		char *value = strsep(&text, "\n"), *key = strsep(&value, "=");

		if (query_set(&query, QUERY_ANY - 1, key, value, value ? strlen(value) : 0, &err))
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
	require(http_listener_parse_token(&token, text, size, &err) <= TOKEN_LIMIT);
	if (!token_parse(&named, (struct slice){ data, size }, &err))
		require(*named.name && named.scopes < 1U << SCOPE_COUNT);
	read_lines(text);
	free(text);
	return 0;
}
