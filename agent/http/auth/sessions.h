/* SPDX-License-Identifier: MIT */
/*
 * The browsers that are signed in. A cookie is "TOKEN.END.SECRET": the hash of the token that it
 * was traded for, when it expires, and random bits. It is valid while the catalog's folder has an
 * empty file of that name, with the secret's hash in place of the secret. So a session outlasts
 * a restart, and those files let nobody in. For the server's thread alone.
 */
#pragma once

#include <time.h>

#include "base/digest.h"
#include "base/error.h"

#define SESSION_SECONDS (30L * 86400)
#define SESSION_SIZE (2 * (size_t)DIGEST_HEX_SIZE + sizeof("9223372036854775807"))

struct session {
	struct digest token; /* its SHA-256 */
	struct digest secret; /* as it is in a cookie; its SHA-256 in a file's name */
	time_t end;
};

/* Returns whether @text is a cookie's value, or a file's name, in form. */
bool session_parse(struct session *session, const char *text);

/* Sign in the holder of the token whose hash is @token. */
int session_start(char cookie[SESSION_SIZE], const char *state, const struct digest *token,
		  struct error *err);

/* Whether @cookie is valid; it may be NULL. The caller still has to check that *@token exists. */
bool session_find(struct digest *token, const char *cookie, const char *state);

/* Sign out, unless @cookie is NULL or is no session's. This outlasts a crash. */
int session_end(const char *cookie, const char *state, struct error *err);
