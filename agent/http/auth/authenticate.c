// SPDX-License-Identifier: MIT
#include "http/auth/authenticate.h"

#include <openssl/crypto.h>
#include <string.h>

#include "base/text.h"
#include "http/auth/sessions.h"

#define SCHEME "Bearer "

/* The one in the token file goes by that file's usual name. */
#define ADMIN_TOKEN_NAME "http-token"

int guard_hash_token(struct digest *hash, const char *given, struct error *err)
{
	size_t length;

	given += strspn(given, " \t");
	for (length = strlen(given); length && strchr(" \t", given[length - 1]);)
		length--;
	return digest_memory(hash, given, length) ? error_memory(err) : 0;
}

int guard_token_scopes(const struct guard *guard, const struct digest *hash,
		       char name[TOKEN_NAME_LIMIT + 1], struct error *err)
{
	struct token token = { .name = ADMIN_TOKEN_NAME, .scopes = SCOPE_ADMIN };

	if (CRYPTO_memcmp(hash, guard->admin, sizeof(*hash))) {
		int found = tokens_find(&token, guard->state, hash, err);

		if (found <= 0)
			return found;
	}
	text_copy_sized(name, TOKEN_NAME_LIMIT + 1, token.name);
	return (int)token.scopes;
}

int guard_request_scopes(const struct guard *guard, const struct auth_headers *headers,
			 char name[TOKEN_NAME_LIMIT + 1], struct error *err)
{
	const char *header = headers->authorization;
	struct digest hash;

	/* Any other scheme is meant for a proxy in front. */
	if (header && !strncasecmp(header, SCHEME, strlen(SCHEME))) {
		int ret = guard_hash_token(&hash, header + strlen(SCHEME), err);

		if (ret)
			return ret;
	} else if (!session_find(&hash, headers->session, guard->state)) {
		return 0;
	}
	return guard_token_scopes(guard, &hash, name, err);
}

/*
 * Browsers send Sec-Fetch-Site only over TLS or loopback, but Origin with anything that changes
 * something.
 */
bool guard_is_foreign(const struct auth_headers *headers, bool linkable)
{
	const char *site = headers->fetch_site, *authority;

	if (site && linkable && !strcmp(headers->fetch_destination ?: "", "document"))
		return false;
	if (site)
		return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
	if (!headers->origin)
		return false;
	authority = strstr(headers->origin, "://");
	return !authority || !headers->host ||
		strcasecmp(authority + strlen("://"), headers->host) != 0;
}
