/* SPDX-License-Identifier: MIT */
/*
 * The records of activations that the solver trains on. Each is fetched once, shortly before its
 * first step, and kept in a nameless file. A shard in the same process has its own cache read
 * instead.
 */
#pragma once

#include "train/finetune/finetune_run.h"

/*
 * Open the run's cache. If the run has one stage, a thread fetches while the steps run, and nothing
 * else may use the session until the cache is closed. On failure too, close it.
 */
int activation_cache_open(struct finetune_run *run, struct error *err);
/* Takes NULL. */
void activation_cache_close(struct activation_cache *cache);

/*
 * Call this for each step in turn. It drops from @indices the examples that have no record, and
 * returns how many are left.
 */
int activation_cache_prepare(struct activation_cache *cache, size_t *indices, size_t count,
			     struct error *err);

/* Decode the records of some of those. */
int activation_cache_read(struct activation_cache *cache, float *inputs, const size_t *indices,
			  size_t count, struct error *err);
