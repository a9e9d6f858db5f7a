/* SPDX-License-Identifier: MIT */
/*
 * Models in the Hugging Face cache, laid out and locked as huggingface_hub does it, so that
 * both can share one copy. A file enters the cache only whole and verified.
 */
#pragma once

#include "base/path.h"
#include "base/word_list.h"
#include "model/hub/download.h"

/* Whether @name has the form "owner/model". */
bool hub_is_name(const char *name);

bool hub_is_commit(const char *text);

/*
 * Find a model's folder in the cache, with no use of the network: that of @commit, or with NULL of
 * the cache's main. A folder is named after its commit. -ENOENT if it is not whole.
 */
int hub_find_commit(char folder[PATH_MAX], const char *name, const char *commit, struct error *err);

static inline int hub_find(char folder[PATH_MAX], const char *name, struct error *err)
{
	return hub_find_commit(folder, name, NULL, err);
}

/* Add the commits that the cache has whole to @commits, which owns them. */
int hub_list_commits(struct word_list *commits, const char *name, struct error *err);

/*
 * Fetch @commit, or with NULL the newest, which becomes the cache's main. Damaged files are
 * replaced, and models that cannot run are refused early.
 */
int hub_pull(char folder[PATH_MAX], const char *name, const char *commit,
	     download_progress *progress, struct error *err);

/* Check a file in a model's folder against its checksum in the cache, if it has one. */
int hub_verify(const char *path, const struct digest *known, struct error *err);

/* Call @visit for each cached model that has weights, in order of name. */
int hub_each(int (*visit)(void *context, const char *name, const char *folder), void *context,
	     struct error *err);
