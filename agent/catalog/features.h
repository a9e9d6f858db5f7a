/* SPDX-License-Identifier: MIT */
/* The features of each content under each backbone. Reading them needs a transaction. */
#pragma once

#include "catalog/backbones.h"
#include "catalog/files/feature_segment.h"

/* Returns 1 or 0. This alone needs no transaction. */
int features_exist(struct catalog *catalog, int64_t backbone, int64_t content, struct error *err);

/* Returns 1, or 0 if there are none. They may turn out to be ERROR_DAMAGED_FEATURES. */
int features_load(struct catalog *catalog, const struct backbone *backbone, int64_t content,
		  float *features, struct error *err);

/* The same, as stored. They last until the catalog is next used. */
int features_read(struct catalog *catalog, const struct backbone *backbone, int64_t content,
		  const half **features, struct error *err);

/* Up to @most of the contents above @after that have some, for the caller to free; in order. */
int features_list(struct catalog *catalog, int64_t backbone, int64_t after, size_t most,
		  int64_t **contents, size_t *count, struct error *err);

/* The same, from the last backwards. */
int features_list_newest(struct catalog *catalog, int64_t backbone, int64_t after, size_t most,
			 int64_t **contents, size_t *count, struct error *err);

/*
 * A uniform sample of the photos, the same each time. It leaves out those taught to the head
 * @untaught_in, which may be NULL.
 */
int features_sample(struct catalog *catalog, int64_t backbone, const char *untaught_in, size_t most,
		    int64_t **contents, size_t *count, struct error *err);

/* Returns 1, or 0 if the content has some already. Needs a write transaction. */
int features_store(struct catalog *catalog, const struct backbone *backbone, int64_t content,
		   const half *features, struct error *err);

/* @features is NULL if they are damaged. A result other than zero ends the visits. */
typedef int features_visitor(void *context, int64_t content, const half *features);

/* All of a backbone's features, in the order in which they lie on disk. */
int features_visit(struct catalog *catalog, const struct backbone *backbone,
		   features_visitor *visit, void *context, struct error *err);

/* The rest is for agent/catalog/ alone. */

/* The open segment that holds @slot, which the catalog owns. */
int features_segment(struct catalog *catalog, struct segment **segment,
		     const struct backbone *backbone, int64_t slot, bool writable,
		     struct error *err);

int features_read_slot(struct catalog *catalog, const struct backbone *backbone, int64_t slot,
		       int64_t content, const half **features, struct error *err);
int features_write_slot(struct catalog *catalog, const struct backbone *backbone, int64_t slot,
			int64_t content, const half *features, struct error *err);

/* A record_file_sizer for the folder of features. */
int features_committed_size(void *catalog, const char *name, int64_t *size, struct error *err);
