/* SPDX-License-Identifier: MIT */
/*
 * Models in the Hugging Face cache, laid out and locked as huggingface_hub does it, so that
 * both can share one copy. A file enters the cache only whole and verified.
 */
#pragma once

#include "base/path.h"
#include "base/word_list.h"
#include "model/hub/download.h"

/* In a catalog's folder: the XDG_CACHE_HOME of an agent that root has started for another user. */
#define AGENT_CACHE "cache"

/*
 * Look for models in the cache of the agent whose catalog is in @state too. Root and the agent's
 * user also download into it. HF_HOME and HF_HUB_CACHE overrule this. Call it before any
 * model is used.
 */
void hub_share_agents_cache(const char *state);

/* Whether @name has the form "owner/model". */
bool hub_is_name(const char *name);

bool hub_is_commit(const char *text);

/*
 * Find the folder of @commit in the cache, without using the network. With NULL, take the commit
 * that the cache calls main. The folder is named after its commit. -ENOENT if a file is missing.
 */
int hub_find_commit(char folder[PATH_MAX], const char *name, const char *commit, struct error *err);

static inline int hub_find(char folder[PATH_MAX], const char *name, struct error *err)
{
	return hub_find_commit(folder, name, NULL, err);
}

/* Add each commit that is completely downloaded to @commits, which owns the strings. */
int hub_list_commits(struct word_list *commits, const char *name, struct error *err);

/*
 * Fetch @commit. With NULL, fetch the newest and make it the cache's main. Damaged files are
 * replaced, and a model that cannot run is refused before its weights are fetched.
 */
int hub_pull(char folder[PATH_MAX], const char *name, const char *commit,
	     download_progress *progress, struct error *err);

/* Check a file in a model's folder against its checksum in the cache, if it has one. */
int hub_verify(const char *path, const struct digest *known, struct error *err);

/* Call @visit for each cached model that has weights, in order of name. */
int hub_each(int (*visit)(void *context, const char *name, const char *folder), void *context,
	     struct error *err);
