/* SPDX-License-Identifier: MIT */
/* What the server needs that may take privileges to get: its socket, its token and its key. */
#pragma once

#include "base/digest.h"
#include "rpc/net/endpoint.h"

#define DEFAULT_HTTP_ADDRESS "127.0.0.1:7434"
#define TOKEN_FILE "http-token"
#define TOKEN_LIMIT 1024

struct http_listener_options {
	const char *address; /* ADDRESS:PORT, or PORT on loopback; NULL for the default */
	const char *token_file; /* NULL for the one in the catalog's folder */
	const char *certificate, *key; /* files, or both NULL */
	bool shut;
};

struct http_listener {
	int socket; /* -1 if there is to be no server */
	struct endpoint endpoint;
	struct digest token; /* the token's SHA-256; zero until there is one */
	char *certificate, *key; /* in PEM, or NULL */
};

/*
 * A default address that is taken is only worth a warning. On failure too, call
 * http_listener_close().
 */
int http_listener_open(struct http_listener *listener, const struct http_listener_options *options,
		       struct error *err);

/* Unless it has a token, take the one in @state, which is made if it is missing. */
int http_listener_find_token(struct http_listener *listener, const char *state, struct error *err);

void http_listener_close(struct http_listener *listener);

/* From the text of a token's file, as editors save it. Returns the token's length. */
int http_listener_parse_token(struct digest *token, const char *text, size_t size,
			      struct error *err);
