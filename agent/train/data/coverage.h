/* SPDX-License-Identifier: MIT */
/*
 * Whether a new version has every class that was taught. A label is expected as a class while any
 * of its positive examples can yet get features.
 */
#pragma once

#include "train/data/examples.h"

/* Returns 1 if @content can yet get features: a photo in @catalog's scope holds it. Or 0. */
int coverage_awaits(struct catalog *catalog, int64_t content, struct error *err);

/*
 * Call it after repeats are dropped, and before examples are dropped for want of features. It
 * replaces what @expected holds. On failure too, release that, which owns its strings.
 */
int coverage_list_expected(struct word_list *expected, const struct examples *examples,
			   struct catalog *catalog, struct error *err);

/*
 * Fails with -EAGAIN if an @expected label, which may be listed more than once, is no class of
 * @examples or has no example left.
 */
int coverage_check(const struct word_list *expected, const struct examples *examples,
		   const char *model, struct error *err);
