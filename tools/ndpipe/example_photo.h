/* SPDX-License-Identifier: MIT */
/* The photo of "search --like". Its features come from a catalog that has it, or are computed. */
#pragma once

#include "hosts.h"
#include "ops/search.h"

/* Set the key and the features in @search. They stay zero if no store has any features. */
int example_photo_find(struct search_request *search, struct run *run, struct error *err);
