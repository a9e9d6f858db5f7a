// SPDX-License-Identifier: MIT
#include "model/hub/environment.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"

static const char *environment(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value ? value : NULL;
}

static bool is_switched_on(const char *variable)
{
	return !fnmatch("@(1|on|yes|true)", environment(variable) ?: "",
			FNM_EXTMATCH | FNM_CASEFOLD);
}

/* The path in @variable, or else @name in the hub's home folder. */
static int locate(char path[PATH_MAX], const char *variable, const char *name, struct error *err)
{
	char base[PATH_MAX];
	int ret;

	if (environment(variable))
		return path_format(path, err, "%s", environment(variable));
	if (environment("HF_HOME"))
		return path_format(path, err, "%s/%s", environment("HF_HOME"), name);
	ret = path_from_environment(base, "XDG_CACHE_HOME", ".cache", err);
	if (ret)
		return ret;
	return path_format(path, err, "%s/huggingface/%s", base, name);
}

int hub_own_cache(char cache[PATH_MAX], struct error *err)
{
	return locate(cache, "HF_HUB_CACHE", "hub", err);
}

bool hub_cache_is_chosen(void)
{
	return environment("HF_HUB_CACHE") || environment("HF_HOME");
}

bool hub_is_offline(void)
{
	return is_switched_on("HF_HUB_OFFLINE");
}

const char *hub_endpoint(void)
{
	return environment("HF_ENDPOINT") ?: "https://huggingface.co";
}

/* It goes into a header, so anything but one word counts as no token. */
static bool take_token(struct hub_token *token, const char *text)
{
	char copy[HUB_TOKEN_SIZE];
	const char *word;

	text_copy(copy, text);
	word = text_trim(copy);
	for (const char *at = word; *at; at++)
		if (*at <= ' ' || *at > '~')
			return false;
	text_copy(token->text, word);
	return *word;
}

void hub_token_load(struct hub_token *token)
{
	char path[PATH_MAX], *text;
	struct error ignored;
	size_t size;

	*token = (struct hub_token){ 0 };
	if (take_token(token, environment("HF_TOKEN") ?: "") ||
	    is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ||
	    locate(path, "HF_TOKEN_PATH", "token", &ignored) ||
	    file_load(path, HUB_TOKEN_SIZE - 1, &text, &size, &ignored))
		return;
	token->from_login = take_token(token, text);
	free(text);
}
