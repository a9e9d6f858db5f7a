/* SPDX-License-Identifier: MIT */
/* Agreeing on the one backbone whose features a command across stores deals in. */
#pragma once

#include "across.h"

/*
 * These choose the backbone that has features for the most photos, among the stores' own. Its
 * feature_count stays 0 if no store has any.
 */
int offers_choose_default(struct peer_group *peer_group, struct backbone *backbone,
			  struct error *err);

/* For --like, with that photo's *@features, which the caller frees on failure too. */
int offers_choose_example(struct peer_group *peer_group, struct backbone *backbone,
			  float **features, struct error *err);
