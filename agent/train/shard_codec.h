/* SPDX-License-Identifier: MIT */
/*
 * The parts of a training as they travel. Packing appends to @out, whose failure shows any want of
 * memory. Unpacking takes from the front of @in, trusts nothing, and fails with ERROR_MALFORMED.
 */
#pragma once

#include "head/delta.h"
#include "train/eval/gate.h"

/* The most examples in one message. */
#define SLICE_LIMIT 512

/* Round @count values for travel. Small heads cost little, and keep nearly all of their precision. */
static inline void round_for_sending(float *values, size_t count, double precision)
{
	delta_round(values, count, count < 32768 ? 1e-5 : precision);
}

/* Orders uint64_t. */
int compare_marks(const void *a, const void *b);

/* The names of @head's classes; NULL for want of memory. On failure too, release @head. */
json_t *classes_pack(const struct stored_head *head);
int classes_unpack(struct stored_head *head, const json_t *names, struct error *err);

/* All but its features. Unpacking appends it to @examples. */
void example_pack(struct bytes *out, const struct examples *examples,
		  const struct example *example);
int example_unpack(struct examples *examples, struct slice *in, struct error *err);

/* Take one off @in, unread. False if it is cut short. */
bool example_skip(struct slice *in);

/* Rows of any length, each with the same precision for its length. Packing spoils them. */
int directions_pack(struct bytes *out, float *rows, size_t count, size_t width, struct error *err);
int directions_add_packed(float *rows, size_t count, size_t width, struct slice *in,
			  struct error *err);

/* Its head and its places among @class_count classes; or that there is none, if it has no places. */
int serving_version_pack(struct bytes *out, const struct serving_version *serving_version,
			 size_t class_count, struct error *err);
int serving_version_unpack(struct serving_version *serving_version, struct slice *in,
			   size_t class_count, size_t feature_count, struct error *err);

void contest_pack(struct bytes *out, const struct contest *contest);
int contest_add_packed(struct contest *contest, struct slice *in, struct error *err);
