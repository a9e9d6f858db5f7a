/* SPDX-License-Identifier: MIT */
/*
 * Taught photos whose bytes and paths have both changed, as when metadata is edited and files are
 * renamed in one step. Only the picture links such a photo to its labels. For one connection.
 */
#pragma once

#include "catalog/taught_labels.h"
#include "source/source.h"

/* The caller sets the first three fields, and zeroes the rest. */
struct moves {
	struct catalog *catalog;
	const struct backbone *backbone;
	struct source *source;

	bool listed;
	struct taught_picture *pictures; /* in order of area */
	struct move_sketch *sketches; /* by picture */
	size_t count;
	float *features;
};

/*
 * If @content shows a taught picture that has left its paths, give it that one's labels. Needs a
 * write transaction.
 */
int moves_follow(struct moves *moves, const struct content *content, struct error *err);

/*
 * Look for the taught photos that were found deleted since the last call, among those that came
 * before that. @moves must be unused, and no transaction may be open.
 */
int moves_follow_deleted(struct moves *moves, struct error *err);

void moves_release(struct moves *moves);
