/* SPDX-License-Identifier: MIT */
/*
 * The memory that photos are read into: one mapping, so that it can be registered once with
 * whatever does DMA to or from it. Any threads may take and give back pieces.
 */
#pragma once

#include "base/macros.h"

/* Pieces start and end on multiples of this, which satisfies O_DIRECT on any device. */
#define ARENA_GRAIN (32 * KIB)

struct arena;

struct arena *arena_create(size_t size);
void arena_destroy(struct arena *arena);

void *arena_base(const struct arena *arena);
size_t arena_size(const struct arena *arena);
bool arena_holds(const struct arena *arena, const void *data);

/* @size must not exceed the arena's. Without @wait, NULL means that there is no room now. */
void *arena_take(struct arena *arena, size_t size, bool wait);
void arena_give_back(struct arena *arena, void *piece, size_t size);
