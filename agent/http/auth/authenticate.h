/* SPDX-License-Identifier: MIT */
/*
 * A request needs a token, or a cookie from signing in with one, and may not come from another
 * site.
 */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "http/auth/tokens.h"

/* A request's headers, each of which may be NULL. */
struct auth_headers {
	const char *authorization, *session;
	const char *host, *origin, *fetch_site, *fetch_destination;
};

/* The tokens that an agent accepts. */
struct guard {
	const struct digest *admin; /* the SHA-256 of the one in its token file */
	const char *state; /* the folder with the named ones, and with the sessions */
};

/* The SHA-256 of a token as it was sent, without the blanks around it. */
int guard_hash_token(struct digest *hash, const char *given, struct error *err);

/*
 * These two return a set of enum scope, which is empty without a valid token, or an error. @name
 * gets a valid token's name.
 */
int guard_token_scopes(const struct guard *guard, const struct digest *hash,
		       char name[TOKEN_NAME_LIMIT + 1], struct error *err);
int guard_request_scopes(const struct guard *guard, const struct auth_headers *headers,
			 char name[TOKEN_NAME_LIMIT + 1], struct error *err);

/*
 * Whether a page of another origin is behind it. With @linkable, following a link does not count.
 */
bool guard_is_foreign(const struct auth_headers *headers, bool linkable);
