// SPDX-License-Identifier: MIT
#include "http/auth/tokens.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#define TOKENS_FOLDER "tokens"
#define FILE_VERSION 1
#define SEPARATORS ", "

/* By the number of each scope's bit. */
static const char *const scope_names[SCOPE_COUNT] = { "metrics", "label",     "view",
						      "teach",	 "originals", "admin" };

static unsigned int find_scope(const char *name, size_t length)
{
	for (size_t i = 0; i < SCOPE_COUNT; i++)
		if (strlen(scope_names[i]) == length && !strncasecmp(name, scope_names[i], length))
			return 1U << i;
	return 0;
}

int scopes_parse(unsigned int *scopes, const char *text, struct error *err)
{
	for (text += strspn(text, SEPARATORS); *text; text += strspn(text, SEPARATORS)) {
		size_t length = strcspn(text, SEPARATORS);
		unsigned int scope = find_scope(text, length);

		if (!scope)
			return error_set(err, -EINVAL, "there is no scope '%.*s': choose among %s",
					 (int)MIN(length, 80), text,
					 scopes_format((char[SCOPES_TEXT_SIZE]){ 0 }, ~0U));
		*scopes |= scope;
		text += length;
	}
	return 0;
}

char *scopes_format(char text[SCOPES_TEXT_SIZE], unsigned int scopes)
{
	char *end = text;

	*end = '\0';
	for (size_t i = 0; i < SCOPE_COUNT; i++)
		if (scopes & 1U << i)
			end = stpcpy(stpcpy(end, end > text ? "," : ""), scope_names[i]);
	return text;
}

int token_generate(char secret[DIGEST_HEX_SIZE], struct error *err)
{
	struct digest bits;

	if (getrandom(&bits, sizeof(bits), 0) != sizeof(bits))
		return error_errno(err, "cannot make a token");
	digest_to_hex(&bits, secret);
	return 0;
}

int token_check_name(const char *name, struct error *err)
{
	if (!*name || strlen(name) > TOKEN_NAME_LIMIT)
		return error_set(err, -EINVAL, "a token's name has 1 to %d bytes",
				 TOKEN_NAME_LIMIT);
	while (*name) {
		uint32_t character = text_next(&name);

		if (character == TEXT_INVALID || text_is_control(character))
			return error_set(err, -EINVAL,
					 "a token's name is UTF-8, with no control characters");
	}
	return 0;
}

static int unpack_token(struct token *token, json_t *fields, struct error *err)
{
	const char *name, *scopes;
	json_int_t created;
	int ret;

	if (json_integer_value(json_object_get(fields, "version")) > FILE_VERSION)
		return error_set(err, -EINVAL, "this token was made by a newer release of NDPipe");
	if (json_unpack(fields, "{ss ss sI}", "name", &name, "scopes", &scopes, "created",
			&created))
		return error_set(err, -EINVAL, "this token's file is damaged: delete it");
	ret = token_check_name(name, err);
	if (ret)
		return ret;
	text_copy(token->name, name);
	token->created = created;
	token->scopes = 0;
	return scopes_parse(&token->scopes, scopes, err);
}

int token_parse(struct token *token, struct slice contents, struct error *err)
{
	json_t *fields = json_loadb((const char *)contents.data, contents.size, 0, NULL);
	int ret = unpack_token(token, fields, err);

	json_decref(fields);
	return ret;
}

static int token_path(char path[PATH_MAX], const char *state, const struct digest *hash,
		      struct error *err)
{
	char hex[DIGEST_HEX_SIZE];

	return path_format(path, err, "%s/" TOKENS_FOLDER "/%s", state, digest_to_hex(hash, hex));
}

int tokens_find(struct token *token, const char *state, const struct digest *hash,
		struct error *err)
{
	char path[PATH_MAX], *contents;
	size_t size;
	int ret;

	ret = token_path(path, state, hash, err);
	if (ret)
		return ret;
	ret = file_load(path, MIB, &contents, &size, err);
	if (ret)
		return ret == -ENOENT ? 0 : ret;
	token->hash = *hash;
	ret = token_parse(token, (struct slice){ .data = (uint8_t *)contents, .size = size }, err);
	free(contents);
	return ret ? error_wrap(err, ret, "%s", path) : 1;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct token *)a)->name, ((const struct token *)b)->name);
}

int tokens_list(struct token **tokens, size_t *count, const char *state, struct error *err)
{
	struct word_list files = { 0 };
	char folder[PATH_MAX];
	int ret;

	*tokens = NULL;
	*count = 0;
	ret = path_format(folder, err, "%s/" TOKENS_FOLDER, state);
	if (ret)
		return ret;
	ret = file_list_folder(&files, folder, "*", err);
	*tokens = calloc(files.count + 1, sizeof(**tokens));
	if (ret || !*tokens)
		ret = error_code(err, ret ?: -ENOMEM, "cannot read %s", folder);
	for (size_t i = 0; !ret && i < files.count; i++) {
		struct digest hash;
		int found;

		if (!digest_from_hex(&hash, files.words[i]))
			continue;
		found = tokens_find(&(*tokens)[*count], state, &hash, err);
		if (found == -EINVAL)
			log_warning("%s", err->message);
		else if (found < 0)
			ret = found;
		else
			*count += found;
	}
	word_list_release(&files);
	if (*count)
		qsort(*tokens, *count, sizeof(**tokens), compare_names);
	return ret;
}

/* Fail if another token has this one's name. */
static int check_unique(const struct token *token, const char *state, struct error *err)
{
	struct token *tokens;
	size_t count;
	int ret = tokens_list(&tokens, &count, state, err);

	for (size_t i = 0; !ret && i < count; i++)
		if (!compare_names(&tokens[i], token) &&
		    !digest_equal(&tokens[i].hash, &token->hash))
			ret = error_set(err, -EEXIST,
					"there is a token named '%s' already: remove it first",
					token->name);
	free(tokens);
	return ret;
}

static int write_token(const struct token *token, const char *path, struct error *err)
{
	char scopes[SCOPES_TEXT_SIZE];
	json_t *fields = json_pack("{si ss ss sI}", "version", FILE_VERSION, "name", token->name,
				   "scopes", scopes_format(scopes, token->scopes), "created",
				   (json_int_t)token->created);
	struct draft draft;
	int ret;

	if (!fields)
		return error_memory(err);
	ret = draft_open(&draft, path, err);
	if (ret)
		goto out;
	file_inherit_owner(draft.temporary);
	if (json_dumpf(fields, draft.stream, 0))
		ret = error_errno(err, "cannot write %s", path);
	else
		ret = draft_commit(&draft, err);
	draft_abandon(&draft);
out:
	json_decref(fields);
	return ret;
}

static int make_folder(char folder[PATH_MAX], const char *state, struct error *err)
{
	int ret;

	ret = path_format(folder, err, "%s/" TOKENS_FOLDER, state);
	if (ret)
		return ret;
	ret = file_make_folders(folder, 0700, err);
	if (ret)
		return ret;
	file_inherit_owner(folder);
	return file_sync_folder(state, err);
}

int tokens_add(char secret[DIGEST_HEX_SIZE], const char *state, const char *name,
	       unsigned int scopes, struct error *err)
{
	struct token token = { .scopes = scopes, .created = time(NULL) };
	char folder[PATH_MAX], path[PATH_MAX];
	int ret;

	text_copy(token.name, name);
	ret = check_unique(&token, state, err);
	if (ret)
		return ret;
	ret = token_generate(secret, err);
	if (ret)
		return ret;
	if (digest_memory(&token.hash, secret, strlen(secret)))
		return error_memory(err);
	ret = token_path(path, state, &token.hash, err);
	if (ret)
		return ret;
	ret = make_folder(folder, state, err);
	if (ret)
		return ret;
	ret = write_token(&token, path, err);
	if (ret)
		return ret;

	/* Of two that add one name at once, at least the later sees the other's file here. */
	ret = check_unique(&token, state, err);
	if (!ret)
		ret = file_sync_folder(folder, err);
	if (ret)
		unlink(path);
	return ret;
}

int tokens_remove(const char *state, const char *name, struct error *err)
{
	char path[PATH_MAX];
	struct token *tokens;
	bool found = false;
	size_t count;
	int ret = tokens_list(&tokens, &count, state, err);

	for (size_t i = 0; !ret && i < count; i++) {
		if (strcmp(tokens[i].name, name) != 0)
			continue;
		found = true;
		ret = token_path(path, state, &tokens[i].hash, err);
		if (!ret && unlink(path) && errno != ENOENT)
			ret = error_errno(err, "cannot remove %s", path);
	}
	free(tokens);
	if (ret)
		return ret;
	if (!found)
		return error_set(err, -ENOENT,
				 "there is no token named '%s' in %s: see 'ndpipe token list'",
				 name, state);
	path_to_parent(path);
	return file_sync_folder(path, err);
}
