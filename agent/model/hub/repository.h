/* SPDX-License-Identifier: MIT */
/* For this folder only: where a model's files lie in a cache, and which of them it needs. */
#pragma once

#include <sys/types.h>

#include "base/digest.h"
#include "base/path.h"
#include "base/word_list.h"

#define REPOSITORY_PREFIX "models--"
#define CACHE_LIMIT 2

struct hub_cache {
	char folder[PATH_MAX];
	bool is_agents; /* then its files must belong to the next two */
	uid_t user;
	gid_t group;
};

struct repository {
	char folder[PATH_MAX], snapshots[PATH_MAX], locks[PATH_MAX];
};

/* What a model has beside its configuration and its weights. */
struct model_needs {
	bool preprocessor, tokenizer;
};

/* The caches to look in, in order. Downloads go to the first. Returns how many there are. */
int hub_caches(struct hub_cache caches[CACHE_LIMIT], struct error *err);

int repository_locate(struct repository *repository, const char *cache, const char *name,
		      struct error *err);

/* Fails if the model in @folder cannot run at all. */
int snapshot_read_needs(struct model_needs *needs, const char *folder, struct error *err);

/* Add the files that the index in @folder names to @shards, which owns them. */
int snapshot_read_shards(struct word_list *shards, const char *folder, struct error *err);

/* A file that the model in @folder needs and lacks. Returns false if there is none. */
bool snapshot_find_missing(char file[NAME_MAX + 1], const char *folder);

bool blob_matches(const char *path, const char *checksum);
