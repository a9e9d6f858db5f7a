/* SPDX-License-Identifier: MIT */
/*
 * Whether a new version has every class that was taught. A label is expected as a class while any
 * of its positive examples can yet get features. The expected labels are the keys of a JSON object.
 */
#pragma once

#include <jansson.h>

#include "train/data/examples.h"

/* Returns 1 if @content can yet get features: a photo in @catalog's scope holds it. Or 0. */
int coverage_awaits(struct catalog *catalog, int64_t content, struct error *err);

/*
 * Call it in a snapshot, before examples are dropped for want of features. On failure too, release
 * *@expected.
 */
int coverage_list_expected(json_t **expected, const struct examples *examples,
			   struct catalog *catalog, struct error *err);

/* Fails with -EAGAIN if an @expected label is no class of @examples, or has no example left. */
int coverage_check(json_t *expected, const struct examples *examples, const char *model,
		   struct error *err);
