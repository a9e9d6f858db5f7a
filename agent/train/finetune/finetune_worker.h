/* SPDX-License-Identifier: MIT */
/*
 * A shard's side of fine-tuning. It runs the frozen prefix on its own photos, and may hold a
 * stage. The solver reaches it through the operations in messages.h.
 */
#pragma once

#include "train/data/shard.h"

/* Free the shard's worker and its stage, if it has them. */
void finetune_worker_release(struct shard *shard);

/*
 * Set @present for each of @hashes that has a record, computing any that are not cached yet. Unless
 * @records is NULL, it gets those records with no gaps between them.
 */
int finetune_worker_read(struct shard *shard, half *records, bool *present, const uint64_t *hashes,
			 size_t count, struct error *err);

/* The tuned suffix that it was sent, or nothing. Takes NULL. */
struct slice finetune_worker_suffix(const struct finetune_worker *worker);
