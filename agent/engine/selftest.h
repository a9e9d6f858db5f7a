/* SPDX-License-Identifier: MIT */
/* Checking a backend against the reference kernels, with no model at hand. */
#pragma once

#include "engine/engine.h"

/* The largest relative error that a backend may have, in the Euclidean norm. */
#define ENGINE_TOLERANCE 1e-4

/* A small network with seeded weights and odd sizes that uses every operator and every fusion. */
int selftest_graph(struct graph *graph, uint16_t seed, struct error *err);

/* Run a range of blocks on a backend and on the reference, with the same seeded input. */
int engine_compare(enum engine_kind kind, const struct graph *graph, struct block_range range,
		   struct error *err);

/* Compare each block of the small network, and name the first that differs. */
int engine_selftest(enum engine_kind kind, struct error *err);
