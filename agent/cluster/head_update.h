/* SPDX-License-Identifier: MIT */
/*
 * A version of a head as it travels between hosts: as a delta against one that the receiver has.
 * Its digest is in the version registry, so it may come from any member, and every host ends with
 * the same bits.
 */
#pragma once

#include "base/message.h"
#include "train/head_version.h"

/* Of a message: the largest head, and its trial. */
#define UPDATE_LIMIT (4096 * MIB)

/* Round a new version, so that it packs well. */
void update_round(struct head_version *head_version);

/* It covers all but the trial. */
int update_digest(struct digest *digest, const struct head_version *head_version,
		  struct error *err);

/* A version's record, without its arrays. NULL for want of memory. */
json_t *update_describe_training(const struct training *training);
int update_read_training(struct training *training, const json_t *described, struct error *err);

/*
 * Fill @update's fields, which are an object, and its data, which end with any tuned suffix. @base
 * may be NULL.
 */
int update_pack(struct message *update, const struct head_version *head_version,
		const struct head_version *base, bool with_trial, struct error *err);

/* The version that @update is a delta against, or 0. */
int update_base(const struct message *update);

/* It must have @feature_count features. On failure too, release @head_version. */
int update_unpack(struct head_version *head_version, const struct message *update,
		  const struct head_version *base, size_t feature_count, struct error *err);

/*
 * Returns 1 if the catalog has that version from a cluster, with its weights; or 0. 0 is the
 * serving one.
 */
int update_find(struct catalog *catalog, const struct backbone *backbone, const char *head,
		int *version, struct digest *digest, struct error *err);

/*
 * Unpack and store it, unless it is there already. Without a @provenance, this store took no part.
 */
int update_install(struct catalog *catalog, const struct backbone *backbone,
		   const struct message *update, const struct digest *digest,
		   const struct provenance *provenance, struct error *err);
