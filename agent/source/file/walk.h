/* SPDX-License-Identifier: MIT */
/*
 * Visits each file in some files and folders, once and in order of name. Links are followed,
 * but not to a folder that the walk reaches anyway or that would make it loop, and not to what the
 * user has excluded.
 */
#pragma once

#include "source/walk.h"

int walk_run(struct walk *walk, struct error *err);
