/* SPDX-License-Identifier: MIT */
/*
 * The search for the design that suits a model and a user's photos. Documentation/compact.md has
 * the method.
 */
#pragma once

#include "compact/evaluate_copies.h"

/*
 * With no budget, the search aims at DEFAULT_AGREEMENT. It holds the copies to DEFAULT_SHARE of the
 * originals' bytes, if they then still reach DEFAULT_LEAST_AGREEMENT.
 */
#define DEFAULT_AGREEMENT 0.993
#define DEFAULT_SHARE 0.01
#define DEFAULT_LEAST_AGREEMENT 0.95

#define DEFAULT_SAMPLE 128
#define SAMPLE_LIMIT 1024

/* With fewer photos than this, a design is judged on those that it was made from. */
#define COMPACT_ENOUGH_PHOTOS 16

#define TRADE_OFF_LIMIT 24

/* Each is 0 where it was not given. */
struct compact_budget {
	int64_t bytes; /* of a mean copy */
	double time; /* as a share of what originals take, from their bytes to their features */
	double agreement;
};

struct trade_off {
	struct trade_off_point {
		struct design_result result;
		int quality; /* of an ordinary JPEG; 0 for one of ours */
	} points[TRADE_OFF_LIMIT]; /* ours first; each kind from large to small */
	size_t count, chosen;
	size_t judged; /* the photos on which the points were measured */
	bool held_to_share;
};

/* Told of each design as it is tried. */
struct search_observer {
	void (*progress)(struct search_observer *observer, const char *choice, size_t tried);
};

/* If no design is within the budget it fails with -ERANGE, and says how near it came. */
int compact_search(struct trade_off *trade_off, struct design_tester *tester,
		   const struct model *model, const struct compact_budget *budget,
		   struct search_observer *observer, struct error *err);
