// SPDX-License-Identifier: MIT
/* ndpipe token add, list and remove */
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "base/log.h"
#include "tools/ndpipe/command.h"
#include "http/auth/tokens.h"

/* The database is not opened, so that a token can be revoked even while it is locked or damaged. */
static int locate_state(char state[PATH_MAX], const struct run *run, struct error *err)
{
	char given[PATH_MAX];
	int ret = catalog_locate(given, run->options.state, err);

	if (ret)
		return ret;
	return path_absolute(state, given, err);
}

/* A token that nobody has seen would only take up its name. */
static int print_token(const char *secret, const char *state, const char *name, struct error *err)
{
	int ret;

	signal(SIGPIPE, SIG_IGN);
	puts(secret);
	ret = output_flush(err);
	if (ret)
		tokens_remove(state, name, &(struct error){ 0 });
	return ret;
}

int command_token_add(struct run *run, struct error *err)
{
	const struct options *options = &run->options;
	const char *state, *name = options->arguments.words[0];
	char secret[DIGEST_HEX_SIZE];
	unsigned int scopes = 0;
	int ret;

	if (token_check_name(name, err))
		return EXIT_USAGE;
	for (size_t i = 0; i < options->scopes.count; i++)
		if (scopes_parse(&scopes, options->scopes.words[i], err))
			return EXIT_USAGE;
	if (!scopes)
		return usage_error(err, "token add needs --scope, with some of %s",
				   scopes_format((char[SCOPES_TEXT_SIZE]){ 0 }, ~0U));

	ret = run_open_catalog(run, CATALOG_CREATE, err);
	if (ret)
		return ret;
	state = catalog_folder(run->catalog);
	ret = tokens_add(secret, state, name, scopes, err);
	if (ret)
		return ret;
	ret = print_token(secret, state, name, err);
	if (!ret)
		log_note("this token is for the agent of %s, and cannot be shown again", state);
	return ret;
}

static json_t *describe_token(const struct token *token)
{
	char scopes[SCOPES_TEXT_SIZE], created[32] = "";
	struct tm parts;

	if (gmtime_r(&(time_t){ token->created }, &parts))
		strftime(created, sizeof(created), "%FT%TZ", &parts);
	return json_pack("{ss ss ss}", "name", token->name, "scopes",
			 scopes_format(scopes, token->scopes), "created", created);
}

int command_token_list(struct run *run, struct error *err)
{
	static const char *const columns[] = { "name", "scopes", "created", NULL };
	char state[PATH_MAX];
	struct token *tokens;
	size_t count;
	json_t *rows;
	int ret;

	ret = locate_state(state, run, err);
	if (ret)
		return ret;
	rows = json_array();
	ret = tokens_list(&tokens, &count, state, err);
	for (size_t i = 0; !ret && i < count; i++)
		if (json_array_append_new(rows, describe_token(&tokens[i])))
			ret = error_memory(err);
	if (!ret)
		ret = output_list(run->options.format, columns, json_incref(rows), err);
	json_decref(rows);
	free(tokens);
	return ret;
}

int command_token_remove(struct run *run, struct error *err)
{
	char state[PATH_MAX];
	int ret = locate_state(state, run, err);

	if (ret)
		return ret;
	return tokens_remove(state, run->options.arguments.words[0], err);
}
