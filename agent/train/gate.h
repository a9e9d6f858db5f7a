/* SPDX-License-Identifier: MIT */
/* Judging a new version on held-out examples, by itself and against the one that serves. */
#pragma once

#include "train/fit.h"
#include "train/tally.h"

/* Count every held-out example. On failure too, release @tally. */
int gate_assess(struct tally *tally, const struct fitted *fit, const struct examples *examples,
		struct error *err);

struct verdict {
	int rival; /* the serving version's number, or 0 */
	uint64_t compared;
	double recall, rival_recall; /* means over the classes */
	struct error objection; /* empty if it may be published */
};

/* Needs a snapshot. */
int gate_judge(struct verdict *verdict, struct catalog *catalog, const struct backbone *backbone,
	       const struct fitted *fit, const struct examples *examples, struct error *err);
