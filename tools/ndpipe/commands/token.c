// SPDX-License-Identifier: MIT
/* ndpipe token add, list and remove */
#include <signal.h>
#include <stdlib.h>

#include "base/log.h"
#include "http/auth/tokens.h"
#include "ops/common_types.h"
#include "tools/ndpipe/command.h"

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

int command_token_list(struct run *run, struct error *err)
{
	static const char *const columns[] = { "name", "scopes", "created", NULL };
	char state[PATH_MAX], scopes[SCOPES_TEXT_SIZE];
	struct token *tokens;
	size_t count;
	json_t *rows;
	int ret;

	ret = locate_state(state, run, err);
	if (ret)
		return ret;
	ret = tokens_list(&tokens, &count, state, err);
	if (ret)
		goto out;
	rows = json_array();
	for (size_t i = 0; i < count; i++)
		append_json(&rows,
			    json_pack("{ss ss so}", "name", tokens[i].name, "scopes",
				      scopes_format(scopes, tokens[i].scopes), "created",
				      time_to_json(tokens[i].created)));
	ret = output_list(run->options.format, columns, rows, err);
out:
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
