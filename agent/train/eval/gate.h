/* SPDX-License-Identifier: MIT */
/*
 * The gate judges a new version on held-out examples, by itself and against the one that serves.
 * Counting may happen on many hosts, and the counts add up. The decision is made once, from those.
 */
#pragma once

#include "base/memory_pool.h"
#include "head/head.h"
#include "train/data/examples.h"
#include "train/eval/tally.h"

/* It starts zeroed, and its number stays 0 if no version serves. */
struct serving_version {
	struct stored_head stored;
	struct head head; /* its validation weights if it has any, or else its final ones */
	bool has_validation;
	int64_t *places; /* for each class of the new version, its own of that name, or -1 */
	size_t dropped_classes; /* of its own, which the new version lacks */
};

/* Needs a snapshot. On failure too, release. */
int serving_version_load(struct serving_version *serving, struct catalog *catalog,
			 const struct backbone *backbone, const char *name, struct error *err);

/* Set the last two from the classes of @head. */
int serving_version_match(struct serving_version *serving, const struct stored_head *head,
			  struct error *err);
void serving_version_release(struct serving_version *serving);

/*
 * Set how the serving @version used each example. A deep version reads other features, so its
 * labels for them are recorded too. Needs a snapshot.
 */
int gate_note_earlier_use(struct examples *examples, struct catalog *catalog,
			  const struct backbone *backbone, int version, bool has_validation,
			  struct error *err);

/* Record the serving version's labels for the held-out examples, before their features change. */
int gate_record_serving_labels(struct examples *examples, const struct serving_version *serving,
			       struct error *err);

/* All that the decision rests on. It starts zeroed. */
struct gate_counts {
	struct tally all; /* the new version, on every held-out example */
	struct tally ours, theirs; /* both versions, on those that neither learned from */
	uint64_t retested; /* those of the latter that the serving version held out */
	uint64_t lost, gained; /* among the retested: right only before, and right only now */
};

extern const struct struct_type gate_counts_type;

/* Start @counts, and count the held-out examples from their @logits. On failure too, release. */
int gate_count(struct gate_counts *counts, const struct examples *examples, const float *logits,
	       const struct serving_version *serving, struct error *err);

/* Or add up those of several shards, which are not trusted. */
int gate_counts_start(struct gate_counts *counts, size_t class_count, struct error *err);
int gate_counts_add(struct gate_counts *counts, const struct gate_counts *part, struct error *err);
void gate_counts_release(struct gate_counts *counts);

/* In place of releasing them: keep only the commonest confusions, and let @pool free the rest. */
void gate_counts_lend(struct gate_counts *counts, struct memory_pool *pool);

/* Say in @objection why the new version should not replace @serving_version, if it should not. */
void gate_decide(struct error *objection, const struct gate_counts *counts, int serving_version);
