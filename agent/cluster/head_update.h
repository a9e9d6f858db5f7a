/* SPDX-License-Identifier: MIT */
/*
 * A version of a head as it travels between hosts: as a delta against one that the receiver has.
 * Its digest is in the version registry, so it may come from any member, and every host ends with
 * the same bits.
 */
#pragma once

#include "train/head_version.h"

/* Of one message: the largest head, with its validation weights. */
#define UPDATE_LIMIT (4096 * MIB)

struct head_update {
	const char *head;
	int version;
	int base; /* the version that it is a delta against, or 0 */
	bool independent, has_validation;
	enum tag_scoring tags;
	size_t feature_count;
	struct word_list classes;
	struct training training;
	struct slice arrays; /* packed */
	struct slice suffix; /* as in struct head_version */
};

extern const struct struct_type head_update_type;

/* Round a new version, so that it packs well. */
void update_round(struct head_version *version);

/* It covers all but the validation weights. */
int update_digest(struct digest *digest, const struct head_version *version, struct error *err);

/* @update points only into @pool. @base may be NULL. */
int update_pack(struct head_update *update, struct memory_pool *pool,
		const struct head_version *version, const struct head_version *base,
		bool with_validation, struct error *err);

/* It must have @feature_count features. On failure too, release @version. */
int update_unpack(struct head_version *version, const struct head_update *update,
		  const struct head_version *base, size_t feature_count, struct error *err);

/*
 * Returns 1 if the catalog has that version from a cluster, with its weights; or 0. A *@version of
 * 0 asks for the one that serves, and gets its number.
 */
int update_find(struct catalog *catalog, const struct backbone *backbone, const char *head,
		int *version, struct digest *digest, struct error *err);

/*
 * Unpack and store it, unless it is there already. Without a @provenance, this store took no part.
 */
int update_install(struct catalog *catalog, const struct backbone *backbone,
		   const struct head_update *update, const struct digest *digest,
		   const struct provenance *provenance, struct error *err);
