/* SPDX-License-Identifier: MIT */
/* Judging a new version on held-out examples, by itself and against the one that serves. */
#pragma once

#include "head/head.h"
#include "train/data/examples.h"
#include "train/eval/tally.h"

/* Count every held-out example, from its @logits. On failure too, release @tally. */
int gate_assess(struct tally *tally, const struct examples *examples, const float *logits,
		struct error *err);

/* The version that serves. It starts zeroed, and its number stays 0 if there is none. */
struct serving_version {
	struct stored_head stored;
	struct head head; /* its trial's weights; or without @has_trial, its final ones */
	bool has_trial;
	int64_t *places; /* for each class of the new version, its own of that name, or -1 */
};

/* Needs a snapshot. On failure too, release. */
int serving_version_load(struct serving_version *serving_version, struct catalog *catalog,
			 const struct backbone *backbone, const char *name, struct error *err);
int serving_version_match(struct serving_version *serving_version, const struct stored_head *head,
			  struct error *err);
void serving_version_release(struct serving_version *serving_version);

/* Set each example's acquaintance with @version, which may be 0; and what that says, if it is deep. Needs a snapshot. */
int gate_acquaint(struct examples *examples, struct catalog *catalog,
		  const struct backbone *backbone, int version, bool has_trial, struct error *err);

/* Have the held-out examples remember what it says, before their features are replaced. */
int gate_hear_serving_version(struct examples *examples,
			      const struct serving_version *serving_version, struct error *err);

/* Both versions on the same examples. It starts zeroed, and those of several hosts add up. */
struct contest {
	struct tally ours, theirs;
	uint64_t retested; /* those that the serving version held out */
	uint64_t lost, gained; /* among them */
};

int contest_start(struct contest *contest, size_t class_count, struct error *err);
void contest_release(struct contest *contest);

/* Starts @contest, which stays empty if the serving version has no places. */
int gate_compete(struct contest *contest, const struct examples *examples, const float *logits,
		 const struct serving_version *serving_version, struct error *err);

struct verdict {
	int serving_version; /* the serving version's number, or 0 */
	uint64_t compared;
	double recall, serving_version_recall; /* means over the classes */
	struct error objection; /* empty if it may be published */
};

/* Once @verdict has its serving version. */
void gate_conclude(struct verdict *verdict, const struct contest *contest);
