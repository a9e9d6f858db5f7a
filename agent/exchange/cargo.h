/* SPDX-License-Identifier: MIT */
/*
 * Rows, lessons and users' text as they travel between hosts, with every byte of a name kept. What
 * arrives is untrusted. Writers leave a want of memory in their struct bytes.
 */
#pragma once

#include "base/bytes.h"
#include "catalog/view.h"
#include "exchange/lessons.h"

void cargo_put_number(struct bytes *out, int64_t number);
void cargo_put_text(struct bytes *out, const char *text); /* which may be NULL */
void cargo_put_digest(struct bytes *out, const struct digest *digest);
void cargo_put_row(struct bytes *out, const struct row *row);

/* A label to teach, but for its host. Waiting orders store these bytes, so they may not change. */
void cargo_put_lesson(struct bytes *out, const struct lesson *lesson);
/* A label that a store exports: the same, and whether its photo is deleted. */
void cargo_put_taught(struct bytes *out, const struct lesson *lesson);

/*
 * Reads from the front of @rest, which the strings that it gives lie in. After anything wrong it stays
 * @spoilt, and gives harmless values: take all that is expected, and then call cargo_check().
 */
struct cargo {
	struct slice rest;
	bool spoilt;
};

static inline bool cargo_more(const struct cargo *cargo)
{
	return cargo->rest.size && !cargo->spoilt;
}

/* Zero or ERROR_MALFORMED. */
int cargo_check(const struct cargo *cargo, struct error *err);

void cargo_take_bytes(struct cargo *cargo, void *out, size_t size);
int64_t cargo_take_number(struct cargo *cargo, int64_t least, int64_t most);

/* These three give NULL where NULL was put. */
const char *cargo_take_text(struct cargo *cargo);
const char *cargo_take_path(struct cargo *cargo); /* an absolute one */
const char *cargo_take_head(struct cargo *cargo);

/* Its path and label are never NULL; whether the label is fit to be taught is not checked. */
void cargo_take_lesson(struct cargo *cargo, struct lesson *lesson);
void cargo_take_taught(struct cargo *cargo, struct lesson *lesson);

/* Starts zeroed, and may be used again. Its owner frees @labels. */
struct cargo_row {
	struct row row;
	struct photo photo;
	struct row_label *labels;
};

/* This one checks by itself. */
int cargo_take_row(struct cargo *cargo, struct cargo_row *taken, struct error *err);
