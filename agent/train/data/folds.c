// SPDX-License-Identifier: MIT
/*
 * Dividing examples into folds. Within each class, groups go in order of a seeded hash, so that the
 * first fold keeps nearly all of its members as more are taught, and two versions can be compared
 * on examples that neither's validation weights have seen.
 */
#include <stdlib.h>
#include <xxhash.h>

#include "train/data/examples.h"

/* The first fold has at most about the one number; folds are added until they have the other. */
#define MOST_IN_FOLD 5000
#define ENOUGH_HELD_OUT 1000
#define MIXED UINT32_MAX

/* Examples that are held out together. */
struct group {
	uint32_t stratum;
	uint64_t rank;
	struct span span;
};

static int compare_fingerprints(const void *first, const void *second)
{
	const struct example *a = first, *b = second;

	return ORDER(a->fingerprint, b->fingerprint) ?: ORDER(b->group, a->group);
}

static int compare_places(const void *first, const void *second)
{
	const struct example *a = first, *b = second;

	if (a->fold != b->fold)
		return ORDER(a->fold, b->fold);
	if (a->group != b->group)
		return ORDER(a->group, b->group);
	return ORDER(a->fingerprint, b->fingerprint) ?: ORDER(a->content, b->content);
}

static int compare_groups(const void *first, const void *second)
{
	const struct group *a = first, *b = second;

	return ORDER(a->stratum, b->stratum) ?: ORDER(a->rank, b->rank);
}

/* Copies of one picture, such as those with other metadata, join whatever group one of them has. */
static void join_duplicates(struct examples *examples)
{
	struct example *items = examples->items;

	qsort(items, examples->count, sizeof(*items), compare_fingerprints);
	for (size_t i = 0; i < examples->count; i++) {
		if (i && items[i].fingerprint == items[i - 1].fingerprint)
			items[i].group = items[i - 1].group;
		else if (!items[i].group)
			items[i].group = items[i].fingerprint;
	}
	qsort(items, examples->count, sizeof(*items), compare_places);
}

/* Its first label; or, after the classes, the first that it is not. */
static uint32_t stratum_of(const struct examples *examples, const struct example *example)
{
	const struct target *target = example_targets(examples, example);

	while (example->positives && target->negative)
		target++;
	return target->class + (target->negative ? examples->head.class_count : 0);
}

static uint64_t rank_of(const struct example *example, uint64_t seed)
{
	return XXH3_64bits_withSeed(&example->group, sizeof(example->group), seed);
}

static size_t list_groups(const struct examples *examples, struct group *groups, uint64_t seed)
{
	size_t count = 0;

	for (size_t i = 0; i < examples->count; i++) {
		const struct example *example = &examples->items[i];
		uint32_t stratum = stratum_of(examples, example);

		if (!i || example->group != example[-1].group)
			groups[count++] = (struct group){ .stratum = stratum,
							  .rank = rank_of(example, seed),
							  .span = { .first = i } };
		if (groups[count - 1].stratum != stratum)
			groups[count - 1].stratum = MIXED;
		groups[count - 1].span.end = i + 1;
	}
	qsort(groups, count, sizeof(*groups), compare_groups);
	return count;
}

/* A stratum's only group is never held out, since nothing would be left to learn it from. */
static void deal(struct examples *examples, const struct group *groups, size_t count, size_t ratio,
		 size_t used)
{
	size_t total = 0, before = 0;

	for (size_t i = 0; i < count; i++)
		total += groups[i].span.end - groups[i].span.first;
	for (const struct group *group = groups; group < groups + count; group++) {
		size_t fold = before * ratio / total;

		fold = count == 1 ? used : MIN(MAX(fold, group == groups + count - 1), used);
		for (size_t i = group->span.first; i < group->span.end; i++, before++)
			examples->items[i].fold = (int)fold;
	}
}

void examples_count_strata(const struct examples *examples, uint64_t *strata)
{
	for (size_t i = 0; i < examples->count; i++)
		strata[stratum_of(examples, &examples->items[i])]++;
}

void examples_weigh(struct examples *examples, struct span span, const uint64_t *strata)
{
	size_t classes = examples->head.class_count, total = 0, used = 0;

	for (size_t i = 0; i < 2 * classes; i++) {
		total += strata[i];
		used += !!strata[i];
	}
	for (struct example *example = examples->items + span.first;
	     example < examples->items + span.end; example++) {
		bool balanced = classes == 1 || (!examples->head.independent && example->positives);
		size_t alike = used * strata[stratum_of(examples, example)];

		example->weight = balanced && alike ? (float)total / (float)alike : 1;
	}
}

/* The first fold is one in so many. */
static size_t fold_ratio(size_t examples)
{
	return MAX(examples / MOST_IN_FOLD, FOLD_LIMIT);
}

size_t examples_trained_on(double count)
{
	return (size_t)(count - count / (double)fold_ratio((size_t)count));
}

void examples_hold_out(struct examples *examples, const uint64_t *hashes, size_t count)
{
	size_t held = 0;

	for (size_t i = 0; count && i < examples->count; i++) {
		struct example example = examples->items[i];

		if (!hashes_contain(hashes, count, example.hash))
			continue;
		examples->items[i] = examples->items[held];
		examples->items[held++] = example;
	}
	examples->folds[0] = (struct span){ .end = held };
	examples->fold_count = !!held;
}

void examples_hold_out_by_chance(struct examples *examples, uint64_t seed, size_t total)
{
	size_t held = 0;

	if (!examples->count)
		return;
	for (size_t i = 0; i < examples->count; i++)
		examples->items[i].fold = 0;
	join_duplicates(examples);
	for (struct example *example = examples->items; example < examples->items + examples->count;
	     example++) {
		example->fold = !total || rank_of(example, seed) > UINT64_MAX / fold_ratio(total);
		held += !example->fold;
	}
	qsort(examples->items, examples->count, sizeof(*examples->items), compare_places);
	examples->folds[0] = (struct span){ .end = held };
	examples->fold_count = !!held;
}

int examples_make_folds(struct examples *examples, uint64_t seed, struct error *err)
{
	size_t ratio = fold_ratio(examples->count), count;
	size_t used = MIN(DIV_ROUND_UP(ENOUGH_HELD_OUT * ratio, examples->count), FOLD_LIMIT);
	struct group *groups = calloc(examples->count, sizeof(*groups));
	uint64_t *strata = calloc(2 * examples->head.class_count, sizeof(*strata));
	int ret = groups && strata ? 0 : error_memory(err);

	if (ret)
		goto out;
	join_duplicates(examples);
	count = list_groups(examples, groups, seed);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && groups[end].stratum == groups[first].stratum)
			end++;
		deal(examples, groups + first, end - first, ratio, used);
	}

	qsort(examples->items, examples->count, sizeof(*examples->items), compare_places);
	for (size_t i = 0; i < examples->count && examples->items[i].fold < (int)used; i++) {
		if (!i || examples->items[i].fold != examples->items[i - 1].fold)
			examples->folds[examples->fold_count++].first = i;
		examples->folds[examples->fold_count - 1].end = i + 1;
	}
	examples->plentiful = ratio > FOLD_LIMIT && examples->fold_count;
	examples_count_strata(examples, strata);
	examples_weigh(examples, (struct span){ .end = examples->count }, strata);
out:
	free(strata);
	free(groups);
	return ret;
}
