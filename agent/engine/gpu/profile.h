/* SPDX-License-Identifier: MIT */
/* Where a GPU's time goes, for people. Nothing else may be using the engine. */
#pragma once

#include "engine/gpu/engine.h"

/* The time that the network takes for a full batch. */
int profile_pass(struct gpu_engine *engine, double *seconds, struct error *err);

/*
 * Describe layer @index in @text: its time for a full batch, its routine, and how each candidate
 * fared. Returns 1, or 0 if an earlier layer is the same, or -ENOENT past the last.
 */
int profile_layer(struct gpu_engine *engine, int index, struct error *text);
