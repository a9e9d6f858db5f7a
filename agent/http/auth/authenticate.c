// SPDX-License-Identifier: MIT
#include "http/auth/authenticate.h"

#include <openssl/crypto.h>
#include <string.h>

#include "http/auth/sessions.h"
#include "http/auth/tokens.h"

#define SCHEME "Bearer "

int guard_hash_token(struct digest *hash, const char *given, struct error *err)
{
	size_t length;

	given += strspn(given, " \t");
	for (length = strlen(given); length && strchr(" \t", given[length - 1]);)
		length--;
	return digest_memory(hash, given, length) ? error_memory(err) : 0;
}

int guard_token_scopes(const struct guard *guard, const struct digest *hash, struct error *err)
{
	struct token token;
	int found;

	if (!CRYPTO_memcmp(hash, guard->admin, sizeof(*hash)))
		return SCOPE_ADMIN;
	found = tokens_find(&token, guard->state, hash, err);
	return found > 0 ? (int)token.scopes : found;
}

int guard_request_scopes(const struct guard *guard, const struct auth_headers *headers,
			 struct error *err)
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
	return guard_token_scopes(guard, &hash, err);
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
