/* SPDX-License-Identifier: MIT */
/* The plain values that describe a photo, shared by layers that do not know each other. */
#pragma once

#include <sys/stat.h>

#include "base/digest.h"

/* What a file looked like from outside. While it stays the same, so do the bytes. */
struct stamp {
	int64_t size, modified_ns, changed_ns, inode;
};

static inline struct stamp stamp_from_stat(const struct stat *info)
{
	/* Unsigned, because a date past 2262 must wrap and not overflow. */
	return (struct stamp){
		.size = info->st_size,
		.modified_ns =
			(int64_t)(info->st_mtim.tv_sec * 1000000000ULL + info->st_mtim.tv_nsec),
		.changed_ns =
			(int64_t)(info->st_ctim.tv_sec * 1000000000ULL + info->st_ctim.tv_nsec),
		.inode = (int64_t)info->st_ino,
	};
}

static inline bool stamp_equal(const struct stamp *a, const struct stamp *b)
{
	return a->size == b->size && a->modified_ns == b->modified_ns &&
		a->changed_ns == b->changed_ns && a->inode == b->inode;
}

#define TAKEN_SIZE sizeof("2024-04-27T09:30:00+09:00")

/* What decoding finds out, apart from the pixels. */
struct photo_facts {
	int width, height; /* upright */
	char taken[TAKEN_SIZE]; /* ISO 8601, or empty */
	char warning[160];
};

/* One class of a head, and how sure the head is of it. */
struct label {
	uint32_t index;
	float score;
};

/* How many labels of each photo the catalog holds; more come from its features. */
#define LABELS_KEPT 10

struct prediction {
	size_t count; /* 0 if the head abstains */
	struct label labels[LABELS_KEPT]; /* best first */
};

/* The keys of a deep version's caches, which "gc" keeps while that version serves. */
struct cache_keys {
	struct digest activations, features;
};

#define CLASS_LIMIT 100000
#define LABEL_LENGTH_LIMIT 1024

/* The names of one class. */
struct class_name {
	char *name;
	char *synonyms; /* every name, with ", " between them */
	uint32_t synset; /* its number among WordNet 3.0's nouns, or 0 */

	/*
	 * What it is a kind of, by the vocabulary: nearest first, with ANCESTOR_SEPARATOR between
	 * them, and each written as @synonyms is. NULL or empty if it is a kind of nothing.
	 */
	char *ancestors;
};

#define ANCESTOR_SEPARATOR " < "

void class_names_free(struct class_name *classes, size_t count);
