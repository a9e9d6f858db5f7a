/* SPDX-License-Identifier: MIT */
/*
 * Small values that take long to compute from a model's files, kept for every catalog of this user
 * in ~/.cache/ndpipe/computed. They only save time, so failing to read or write one is no error.
 */
#pragma once

#include "base/digest.h"

/* @key stands for all that the value depends on. Returns whether @value has been filled. */
bool machine_cache_load(const struct digest *key, void *value, size_t size);
void machine_cache_store(const struct digest *key, const void *value, size_t size);

/* As digest_file(). A large file is read only once, for as long as it does not change. */
int machine_cache_digest_file(struct digest *digest, int fd);
