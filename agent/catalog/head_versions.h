/* SPDX-License-Identifier: MIT */
/* How each version of a trained head came about, and its weights. */
#pragma once

#include "catalog/heads.h"

/* "gc" keeps the weights of this many versions of a head, beside those that are in use. */
#define VERSIONS_KEPT 5

struct training {
	int64_t time; /* in seconds since 1970 */
	char method[16];
	char split[32]; /* the first block that was trained; empty for the head alone */
	int64_t seed, examples, held_out;
	double accuracy, recall; /* on the held-out examples; the latter is the mean over classes */
	/* The state that it was trained from. */
	int64_t sequence, changes, last_content;
	char note[256]; /* why it was trained, and why it was not published */
};

struct version {
	int64_t id;
	char head[HEAD_NAME_SIZE];
	int number;
	size_t class_count;
	bool serving, published;
	bool tainted; /* it learned from a photo that has been forgotten */
	struct training training;
};

/* Oldest first, for the caller to free. A NULL @head means all. */
int versions_list(struct catalog *catalog, int64_t backbone, const char *head,
		  struct version **versions, size_t *count, struct error *err);

/*
 * Store @head, giving it the next number of its name unless it has one. Needs a write transaction.
 */
int version_add(struct catalog *catalog, int64_t backbone, struct stored_head *head,
		const struct training *training, struct error *err);

/* Returns 1 or 0. A *@number of 0 asks for the one that serves, and gets its number. */
int version_find(struct catalog *catalog, int64_t backbone, const char *head, int *number,
		 int64_t *id, struct error *err);

/* With all its labels. Needs a write transaction. */
int version_drop(struct catalog *catalog, int64_t id, struct error *err);

/* Needs a write transaction. */
int version_taint(struct catalog *catalog, int64_t id, struct error *err);

/* The arrays that a version has; Documentation/catalog.md describes them. */
enum part {
	PART_WEIGHTS,
	PART_PROTOTYPES,
	PART_TRIAL,
	PART_BASELINE,
	PART_LEARNED,
	PART_HELD_OUT,
	PART_DIGEST,
	PART_SUFFIX,
	PART_CACHES,
	PART_WORD_SCALE,
};

int part_store(struct catalog *catalog, int64_t head, enum part part, const void *data, size_t size,
	       struct error *err);

/* For the caller to free. A *@size other than zero is the one that it must have. */
int part_load(struct catalog *catalog, int64_t head, enum part part, void **data, size_t *size,
	      struct error *err);

/* Orders int64_t. */
int compare_ids(const void *a, const void *b);

/* For agent/catalog/. */
int parts_verify(struct catalog *catalog, struct error *err);
int versions_drop_old(struct catalog *catalog, struct error *err);

/* Visit those that learned from any of the sorted @contents. With @taint, mark them for "gc". */
int versions_visit_tainted(struct catalog *catalog, const int64_t *contents, size_t count,
			   bool taint, int (*visit)(void *context, const char *head, int version),
			   void *context, struct error *err);
