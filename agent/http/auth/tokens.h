/* SPDX-License-Identifier: MIT */
/*
 * Named tokens, each with the scopes that it grants. Each is a file in the catalog's folder, named
 * by the token's SHA-256; the token itself is stored nowhere. Nothing is cached or locked, so any
 * threads and processes may call these, and a change holds from the next request on.
 */
#pragma once

#include "base/bytes.h"
#include "base/digest.h"
#include "base/error.h"

#define TOKEN_NAME_LIMIT 64
#define SCOPE_COUNT 6

enum scope {
	SCOPE_METRICS = 1 << 0,
	SCOPE_LABEL = 1 << 1,
	SCOPE_VIEW = 1 << 2,
	SCOPE_TEACH = 1 << 3,
	SCOPE_ORIGINALS = 1 << 4,
	SCOPE_ADMIN = 1 << 5, /* it stands for all the others */
};

#define SCOPES_TEXT_SIZE sizeof("metrics,label,view,teach,originals,admin")

struct token {
	struct digest hash;
	char name[TOKEN_NAME_LIMIT + 1];
	unsigned int scopes;
	int64_t created; /* in seconds since 1970 */
};

/* Add to *@scopes those that @text names, with commas or spaces between them. */
int scopes_parse(unsigned int *scopes, const char *text, struct error *err);

/* Write their names with commas between them. Returns @text. */
char *scopes_format(char text[SCOPES_TEXT_SIZE], unsigned int scopes);

/* Whether @granted has any of @needed. */
static inline bool scopes_allow(unsigned int granted, unsigned int needed)
{
	return granted & (needed | SCOPE_ADMIN);
}

/* Make 256 random bits, in hexadecimal. */
int token_generate(char secret[DIGEST_HEX_SIZE], struct error *err);

int token_check_name(const char *name, struct error *err);

/* Fill in all but the hash from the contents of a token's file. */
int token_parse(struct token *token, struct slice contents, struct error *err);

/* Store a new token durably, and put it in @secret. Fails with -EEXIST if the name is taken. */
int tokens_add(char secret[DIGEST_HEX_SIZE], const char *state, const char *name,
	       unsigned int scopes, struct error *err);

/* Returns 1 if there is one with this @hash, else 0 or an error. */
int tokens_find(struct token *token, const char *state, const struct digest *hash,
		struct error *err);

/* List them by name. A damaged file is left out with a warning. On failure too, free *@tokens. */
int tokens_list(struct token **tokens, size_t *count, const char *state, struct error *err);

/* Revoke a token durably. Fails with -ENOENT if there is none of that name. */
int tokens_remove(const char *state, const char *name, struct error *err);
