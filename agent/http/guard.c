// SPDX-License-Identifier: MIT
#include "http/guard.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCHEME "Bearer "

bool guard_accepts_token(const struct digest *token, const char *given)
{
	struct digest digest;
	size_t length;

	given += strspn(given, " \t");
	for (length = strlen(given); length && strchr(" \t", given[length - 1]);)
		length--;
	return !digest_memory(&digest, given, length) &&
		!CRYPTO_memcmp(&digest, token, sizeof(digest));
}

void guard_make_session(char session[SESSION_SIZE], const struct digest *token, time_t end)
{
	int length = snprintf(session, SESSION_SIZE, "%lld.", (long long)MAX(end, 0));
	struct digest signature;

	if (HMAC(EVP_sha256(), token, sizeof(*token), (uint8_t *)session, length, signature.bytes,
		 NULL))
		digest_to_hex(&signature, session + length);
	else
		*session = '\0';
}

static bool accepts_session(const struct digest *token, const char *given, time_t now)
{
	time_t end = strtoll(given, NULL, 10);
	char expected[SESSION_SIZE];

	guard_make_session(expected, token, end);
	return end > now && strlen(given) == strlen(expected) &&
		!CRYPTO_memcmp(given, expected, strlen(expected));
}

bool guard_admits(const struct digest *token, const struct papers *papers, time_t now)
{
	const char *header = papers->authorization;

	/* Any other scheme is meant for a proxy in front. */
	if (header && !strncasecmp(header, SCHEME, strlen(SCHEME)))
		return guard_accepts_token(token, header + strlen(SCHEME));
	return papers->session && accepts_session(token, papers->session, now);
}

/* Browsers send Sec-Fetch-Site only over TLS or loopback, but Origin with anything that changes something. */
bool guard_is_foreign(const struct papers *papers, bool linkable)
{
	const char *site = papers->fetch_site, *authority;

	if (site && linkable && !strcmp(papers->fetch_destination ?: "", "document"))
		return false;
	if (site)
		return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
	if (!papers->origin)
		return false;
	authority = strstr(papers->origin, "://");
	return !authority || !papers->host ||
		strcasecmp(authority + strlen("://"), papers->host) != 0;
}
