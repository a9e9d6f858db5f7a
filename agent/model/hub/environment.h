/* SPDX-License-Identifier: MIT */
/* The settings that huggingface_hub takes from the environment, read in the same way. */
#pragma once

#include "base/path.h"

#define HUB_TOKEN_SIZE 4096

struct hub_token {
	char text[HUB_TOKEN_SIZE]; /* empty if there is none; never to be shown */
	bool from_login; /* so the user did not ask for it, and it may have expired */
};

/* The folder of the cache that is this user's own. */
int hub_own_cache(char cache[PATH_MAX], struct error *err);

/* Whether a variable of the hub's names that folder. */
bool hub_cache_is_chosen(void);

bool hub_is_offline(void);
const char *hub_endpoint(void);

/* From HF_TOKEN, or else from the file that "hf auth login" writes. */
void hub_token_load(struct hub_token *token);
