/* SPDX-License-Identifier: MIT */
/* One version of a trained head, whole and in memory: as training makes it and a catalog has it. */
#pragma once

#include "base/bytes.h"
#include "catalog/head_versions.h"
#include "head/delta.h"
#include "train/data/shard.h"

/* Starts zeroed. */
struct head_version {
	struct stored_head stored;
	struct training training;
	size_t feature_count;
	float *weights; /* [class][feature], and then the biases */
	float *validation; /* likewise, learned without the held-out examples; or NULL */
	float *prototypes; /* [class][feature], and then the floor */
	struct bytes suffix; /* packed; empty unless the training has a split */
};

static inline size_t head_version_size(const struct head_version *version)
{
	return version->stored.class_count * version->feature_count;
}

/* Round @count values so that they pack well. Small heads cost little, and keep their precision. */
static inline void round_for_sending(float *values, size_t count, double precision)
{
	delta_round(values, count, count < 32768 ? 1e-5 : precision);
}

/* Make room for the arrays, zeroed, once the classes and the number of features are set. */
int head_version_allocate(struct head_version *version, bool with_validation, struct error *err);
void head_version_release(struct head_version *version);

/* Fill @weights or @validation from @rows, which are [class][width] as training has them. */
void head_version_set_weights(const struct head_version *version, float *weights,
			      const float *rows);

/* It gets its id, and a number if it has none. It does not serve yet. Needs a write transaction. */
int head_version_store(struct head_version *version, struct catalog *catalog,
		       const struct backbone *backbone, const struct provenance *provenance,
		       struct error *err);

#define error_no_version(err, head)                                                               \
	error_set(err, -ENOENT,                                                                   \
		  "the head '%.80s' has no such version, or none that serves: see 'ndpipe model " \
		  "history'",                                                                     \
		  head)

/*
 * A @number of 0 is the serving one. Returns 1 or 0. No transaction may be open. Either way,
 * release it.
 */
int head_version_load(struct head_version *version, struct catalog *catalog,
		      const struct backbone *backbone, const char *name, int number,
		      struct error *err);

/*
 * Find the version of @head that serves; @serving is zeroed if none does. Returns 1 if the catalog
 * has been repaired since it gave that version examples, and so may have lost some; or 0.
 */
int head_version_check_repair(struct version *serving, struct catalog *catalog,
			      const struct backbone *backbone, const char *head, struct error *err);
