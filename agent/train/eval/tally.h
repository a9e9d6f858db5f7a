/* SPDX-License-Identifier: MIT */
/* Counting how often a head is right, overall and by class. */
#pragma once

#include "base/struct_type.h"

/* A shard sends only its commonest confusions. */
#define CONFUSIONS_SENT 32

struct tally_cell {
	uint64_t photos, hits;
};

struct confusion {
	uint32_t actual, predicted;
	uint64_t photos;
};

struct tally {
	size_t class_count;
	struct tally_cell overall;

	/* For each class the photos that have it; then for each, those known to lack it. */
	struct tally_cell *cells;
	size_t cell_count;

	struct confusion *confusions;
	size_t confusion_count;
};

int tally_start(struct tally *tally, size_t class_count, struct error *err);
void tally_release(struct tally *tally);

static inline void tally_count(struct tally_cell *cell, bool hit)
{
	cell->photos++;
	cell->hits += hit;
}

/* -1 for a cell with no photos. */
static inline double tally_share(struct tally_cell cell)
{
	return cell.photos ? (double)cell.hits / (double)cell.photos : -1;
}

/*
 * An end of Wilson's 95% interval for that share: the lower for a @side of -1, and the upper for 1.
 */
double tally_bound(struct tally_cell cell, int side);

int tally_confuse(struct tally *tally, uint32_t actual, uint32_t predicted, struct error *err);

extern const struct struct_type tally_type;

/* @part is not trusted, and must have as many cells. */
int tally_add(struct tally *tally, const struct tally *part, struct error *err);

/* Merge equal confusions, and put the commonest first. */
void tally_finish(struct tally *tally);

/* The mean share of hits over the cells that have photos, or -1. */
double tally_mean_recall(const struct tally *tally);
