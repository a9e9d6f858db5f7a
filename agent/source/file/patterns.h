/* SPDX-License-Identifier: MIT */
/*
 * From exclusions as people type them to the patterns that they mean. An exclusion that matched
 * nothing would let private photos in, so each is also tried on the folders that it is for.
 */
#pragma once

#include "source/filter.h"

/*
 * Add to @filter the other spellings of its patterns, and the items of an exclusion that is really
 * a list. Warn of one that matches nothing below @roots, and return -EINVAL if one is ambiguous
 * or seems misspelled.
 * Each list's array is replaced by one that holds its strings too, and is freed in the same way.
 */
int patterns_resolve(struct filter *filter, const struct word_list *roots, struct error *err);
