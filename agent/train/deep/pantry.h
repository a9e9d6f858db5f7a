/* SPDX-License-Identifier: MIT */
/*
 * The records of activations that the tuner trains on. Each is fetched once, shortly before its first
 * step, and kept in a nameless file. A share in the same process has its cache read instead.
 */
#pragma once

#include "train/deep/drill.h"

/* With @ahead a thread fetches while the steps run, and nobody else may use the circle meanwhile. */
int pantry_open(struct pantry **pantry, struct drill *drill, bool ahead);
/* Takes NULL. */
void pantry_close(struct pantry *pantry);

/* For each step in turn. It drops from @indices those that have no record, and returns how many are left. */
int pantry_prepare(struct pantry *pantry, size_t *indices, size_t count);

/* The inputs of some of those. */
int pantry_read(struct pantry *pantry, float *inputs, const size_t *indices, size_t count,
		struct error *err);
