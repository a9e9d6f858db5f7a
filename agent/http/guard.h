/* SPDX-License-Identifier: MIT */
/* Who may ask: those who have the token, or a cookie that it was traded for, and not from another site. */
#pragma once

#include <time.h>

#include "base/digest.h"

#define SESSION_SECONDS (30L * 86400)
#define SESSION_SIZE (sizeof("9223372036854775807.") + DIGEST_HEX_SIZE)

/* A request's headers, each of which may be NULL. */
struct papers {
	const char *authorization, *session;
	const char *host, *origin, *fetch_site, *fetch_destination;
};

/* @token is the token's SHA-256, here and below. */
bool guard_accepts_token(const struct digest *token, const char *given);

/* A cookie's value: when it ends, signed with the token. So a new token ends them all. */
void guard_make_session(char session[SESSION_SIZE], const struct digest *token, time_t end);

bool guard_admits(const struct digest *token, const struct papers *papers, time_t now);

/* Whether a page of another origin is behind it. With @linkable, following a link does not count. */
bool guard_is_foreign(const struct papers *papers, bool linkable);
