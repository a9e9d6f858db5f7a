// SPDX-License-Identifier: MIT
#include "source/arena.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/huge_pages.h"

struct arena {
	char *base;
	size_t grains;
	pthread_mutex_t lock; /* guards @used */
	pthread_cond_t freed;
	bool used[];
};

struct arena *arena_create(size_t size)
{
	size_t grains = DIV_ROUND_UP(size, ARENA_GRAIN);
	struct arena *arena = calloc(1, sizeof(*arena) + grains * sizeof(bool));

	if (!arena)
		return NULL;
	arena->grains = grains;
	arena->base = pages_map(arena_size(arena));
	if (!arena->base) {
		free(arena);
		return NULL;
	}
	pthread_mutex_init(&arena->lock, NULL);
	pthread_cond_init(&arena->freed, NULL);
	return arena;
}

void arena_destroy(struct arena *arena)
{
	if (!arena)
		return;
	pages_unmap(arena->base, arena_size(arena));
	pthread_cond_destroy(&arena->freed);
	pthread_mutex_destroy(&arena->lock);
	free(arena);
}

void *arena_base(const struct arena *arena)
{
	return arena->base;
}

size_t arena_size(const struct arena *arena)
{
	return arena->grains * ARENA_GRAIN;
}

static void *take_first_fit(struct arena *arena, size_t grains)
{
	size_t start = 0;

	for (size_t end = 1; end <= arena->grains; end++) {
		if (arena->used[end - 1]) {
			start = end;
		} else if (end - start >= grains) {
			memset(arena->used + start, true, grains);
			return arena->base + start * ARENA_GRAIN;
		}
	}
	return NULL;
}

void *arena_take(struct arena *arena, size_t size, bool wait)
{
	void *piece;

	pthread_mutex_lock(&arena->lock);
	while (!(piece = take_first_fit(arena, DIV_ROUND_UP(size, ARENA_GRAIN))) && wait)
		pthread_cond_wait(&arena->freed, &arena->lock);
	pthread_mutex_unlock(&arena->lock);
	return piece;
}

void arena_give_back(struct arena *arena, void *piece, size_t size)
{
	pthread_mutex_lock(&arena->lock);
	memset(arena->used + ((char *)piece - arena->base) / ARENA_GRAIN, false,
	       DIV_ROUND_UP(size, ARENA_GRAIN));
	pthread_cond_broadcast(&arena->freed);
	pthread_mutex_unlock(&arena->lock);
}

bool arena_holds(const struct arena *arena, const void *data)
{
	return (uintptr_t)data - (uintptr_t)arena->base < arena_size(arena);
}
