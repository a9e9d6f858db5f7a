/* SPDX-License-Identifier: MIT */
/*
 * The base head of an image-text model, which is made from the catalog's vocabulary. A new version
 * is stored whenever the vocabulary changes, and relabelling then needs only the stored features.
 */
#pragma once

#include "ingest/labeller.h"

/* A version that is ready to be stored. It starts zeroed, and has no classes if none is needed. */
struct vocabulary_head {
	struct stored_head stored;
	struct digest source; /* of the vocabulary and the method */
	float *weights; /* as PART_WEIGHTS has them */
	struct word_scale *scale;
};

/* The catalog's own text, or else the built-in one, for the caller to free. */
int vocabulary_load(struct catalog *catalog, char **text, struct error *err);

/* With "", the catalog follows the built-in one. Needs a write transaction. */
int vocabulary_save(struct catalog *catalog, const char *text, struct error *err);

/*
 * Make the version for @text, or with NULL for the catalog's vocabulary, unless it serves already.
 * This only reads the catalog, and may take minutes. On failure too, release @head.
 */
int vocabulary_head_prepare(struct vocabulary_head *head, const struct labeller *labeller,
			    struct catalog *catalog, const char *text, struct error *err);
void vocabulary_head_release(struct vocabulary_head *head);

/*
 * Store it and let it serve, unless there is none or the catalog has taken another vocabulary
 * meanwhile. Needs a write transaction.
 */
int vocabulary_head_publish(struct vocabulary_head *head, struct catalog *catalog,
			    const struct backbone *backbone, struct error *err);

struct relabelling;

/* Give its labels to each photo that lacks them, and then drop the earlier versions. */
int vocabulary_relabel(struct catalog *catalog, const struct backbone *backbone,
		       struct relabelling *relabelling, struct error *err);

/* Whether some photos still have the labels of an earlier version. Returns 1 or 0. */
int vocabulary_is_changing(struct catalog *catalog, const struct backbone *backbone,
			   struct error *err);

/* Whether @backbone is of an image-text model, going by the catalog alone. Returns 1 or 0. */
int vocabulary_applies(struct catalog *catalog, const struct backbone *backbone, struct error *err);

/*
 * Make each vocabulary head that was lost again, and give its labels to the photos that lack them.
 * A model is opened only for the former. A failure is a warning. @progress may be NULL.
 */
void vocabularies_restore_all(struct catalog *catalog, const struct thread_pool *pool,
			      word_progress *progress);

/* Of the version @id, for the caller to free. */
int vocabulary_load_scale(struct word_scale **scale, struct catalog *catalog, int64_t id,
			  size_t width, struct error *err);
