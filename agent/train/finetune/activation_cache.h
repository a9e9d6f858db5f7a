/* SPDX-License-Identifier: MIT */
/*
 * The records of activations that the tuner trains on. Each is fetched once, shortly before its first
 * step, and kept in a nameless file. A shard in the same process has its cache read instead.
 */
#pragma once

#include "train/finetune/finetune_run.h"

/* With @ahead a thread fetches while the steps run, and nobody else may use the training session meanwhile. */
int activation_cache_open(struct activation_cache **activation_cache,
			  struct finetune_run *finetune_run, bool ahead);
/* Takes NULL. */
void activation_cache_close(struct activation_cache *activation_cache);

/* For each step in turn. It drops from @indices those that have no record, and returns how many are left. */
int activation_cache_prepare(struct activation_cache *activation_cache, size_t *indices,
			     size_t count);

/* The inputs of some of those. */
int activation_cache_read(struct activation_cache *activation_cache, float *inputs,
			  const size_t *indices, size_t count, struct error *err);
