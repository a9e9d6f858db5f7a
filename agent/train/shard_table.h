/* SPDX-License-Identifier: MIT */
/* Opening a shard, and finding its operations by name for a solver on another host. */
#pragma once

#include "train/data/shard.h"

/* List the examples of @head, once the owner's fields are set. On failure too, release it. */
int shard_open(struct shard *shard, const char *head, struct error *err);

/* It is zeroed afterwards. One that was never opened is left alone. */
void shard_release(struct shard *shard);

/* NULL if there is none. */
const struct shard_op *shard_find_op(const char *name);
