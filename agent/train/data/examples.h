/* SPDX-License-Identifier: MIT */
/*
 * What a head learns from: a copy of its taught labels and their features, divided into folds.
 * Nothing about them depends on the order in which they were taught. Once loaded they are
 * read-only, and any threads may share them.
 */
#pragma once

#include "base/word_list.h"
#include "catalog/heads.h"
#include "kernels/shapes.h"

#define FOLD_LIMIT 5

struct target {
	uint32_t class;
	bool negative;
};

/* How the serving version's training used an example. */
enum earlier_use {
	UNSEEN,
	LEARNED,
	HELD_OUT,
};

/* How far an example's photo or features have got on their way to the solver. */
enum transfer {
	TRANSFER_PENDING,
	TRANSFER_QUEUED,
	TRANSFER_DONE,
};

struct example {
	int64_t content;
	uint64_t hash; /* from its photo's digest, and so the same on every host */
	enum earlier_use earlier_use;
	enum transfer transfer;
	size_t slot; /* of its features */
	uint64_t fingerprint; /* of its features */
	uint64_t group; /* examples with the same one are held out together; 0 until it is known */
	int fold;
	float weight;
	size_t first_target;
	uint32_t target_count, positives;

	/* The serving version's labels, if that version reads other features than these. */
	size_t first_serving_label, serving_label_count;
};

/* Orders uint64_t. */
int compare_hashes(const void *a, const void *b);

/* @hashes are in order. */
bool hashes_contain(const uint64_t *hashes, size_t count, uint64_t hash);

/* Examples from @first up to, but not including, @end. */
struct span {
	size_t first, end;
};

static inline struct span span_of_one(size_t index)
{
	return (struct span){ .first = index, .end = index + 1 };
}

struct examples {
	struct stored_head head; /* its name, classes and kind */
	size_t feature_count;
	struct example *items; /* by fold; those that are never held out come last */
	size_t count;
	struct target *targets;
	size_t target_count;
	struct label *serving_labels;
	size_t serving_label_count;
	struct span folds[FOLD_LIMIT];
	int fold_count;
	bool plentiful; /* so many that holding some out for good costs next to nothing */

	size_t taught; /* the rest are untaught photos, which a single class needs as a contrast */
	size_t lacking; /* taught photos that were left out for want of features */
	size_t absent; /* those of them that will get none: see coverage_awaits() */
	size_t several; /* photos with more than one label */

	half *features; /* or else they are in the nameless file @spill */
	size_t room, slots;
	int spill;
	const char *spill_folder;
};

static inline void examples_init(struct examples *examples, size_t feature_count)
{
	*examples = (struct examples){ .feature_count = feature_count, .spill = -1 };
}

void examples_release(struct examples *examples);

/* These three need a snapshot. First the labels, in order of content. On failure too, release. */
int examples_list(struct examples *examples, struct catalog *catalog,
		  const struct backbone *backbone, const char *head, struct error *err);

/* Then their features, on disk if they are over @memory bytes. Those with none are dropped. */
int examples_fetch(struct examples *examples, struct catalog *catalog,
		   const struct backbone *backbone, size_t memory, struct error *err);

/* And last, for a single class, untaught photos that are unlike it. */
int examples_add_contrast(struct examples *examples, struct catalog *catalog,
			  const struct backbone *backbone, struct error *err);

/* Or one by one. Targets go to the last example, in order of class. @folder is borrowed. */
int examples_reserve(struct examples *examples, size_t count, size_t memory, const char *folder,
		     struct error *err);
int examples_append(struct examples *examples, const struct example *example, struct error *err);
int examples_add_target(struct examples *examples, struct target target, struct error *err);
int examples_keep_features(struct examples *examples, size_t index, const half *features,
			   struct error *err);
int examples_replace_features(struct examples *examples, size_t index, const half *features,
			      struct error *err);

/* One example's serving labels must be added one after another. */
int examples_add_serving_label(struct examples *examples, struct example *example,
			       struct label label, struct error *err);

/*
 * Keep those whose transfer is done, and make it pending again. Any others of the @expected count
 * as lacking. There must be no fold but the first.
 */
void examples_end_transfer(struct examples *examples, size_t expected);

/* Set the entry in @found of each class that has a positive example. */
void examples_find_classes(const struct examples *examples, uint32_t *found);

/* Make @names the classes, matched as teaching does. Examples left with no target are dropped. */
int examples_set_classes(struct examples *examples, const struct word_list *names,
			 struct error *err);

/* Add classes whose @names are not trusted. On failure too, release @head. */
int classes_append(struct stored_head *head, const struct word_list *names, struct error *err);

/* Orders struct class_name as a catalog does. */
int compare_class_names(const void *a, const void *b);

/* Drop the labels with no positive example, which are no classes, and choose the kind of head. */
int examples_drop_empty_classes(struct examples *examples, struct error *err);
int head_choose_kind(struct stored_head *head, size_t examples, size_t several, struct error *err);

/* Sort them into folds, and weigh them so that each class counts the same. */
int examples_make_folds(struct examples *examples, uint64_t seed, struct error *err);

/*
 * Hold out one fold by chance alone, as a part of @total examples, or none if that is 0. Whether
 * an example is held out then depends neither on its host nor on the others there.
 */
void examples_hold_out_by_chance(struct examples *examples, uint64_t seed, size_t total);

/* Make those with the @hashes, which are in order, the only fold. */
void examples_hold_out(struct examples *examples, const uint64_t *hashes, size_t count);

/* About how many of so many are not in the first fold. */
size_t examples_trained_on(double count);

/* Weights come from how many examples each stratum has. There are two strata for each class. */
void examples_count_strata(const struct examples *examples, uint64_t *strata);
void examples_weigh(struct examples *examples, struct span span, const uint64_t *strata);

/* A row is an example's features and then a 1, so that a bias is one more weight. */
static inline size_t examples_width(const struct examples *examples)
{
	return examples->feature_count + 1;
}

/* Of a head that learns from them, with the biases. */
static inline size_t examples_weight_count(const struct examples *examples)
{
	return examples->head.class_count * examples_width(examples);
}

int examples_read(const struct examples *examples, float *rows, struct span span,
		  struct error *err);

/* Those in any fold, which come first. */
static inline size_t examples_held_out(const struct examples *examples)
{
	return examples->fold_count ? examples->folds[examples->fold_count - 1].end : 0;
}

/* The first fold, or all the rest. */
static inline struct span examples_side(const struct examples *examples, bool held_out)
{
	struct span rest = { .first = examples->folds[0].end, .end = examples->count };

	return held_out ? examples->folds[0] : rest;
}

static inline const struct target *example_targets(const struct examples *examples,
						   const struct example *example)
{
	return examples->targets + example->first_target;
}
