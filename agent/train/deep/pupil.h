/* SPDX-License-Identifier: MIT */
/*
 * A share's part in training blocks before the head: it runs the frozen front on its photos, and may hold
 * a stage. Nothing that the solver says is trusted. Beside those of stage_answer(), its questions are:
 *
 *   kind       fields                 data                            answer
 *   enrol      memory                 the syllabus, the split
 *   stage      duty, first, end, ...
 *   records                           marks                           which it has; their records
 *   observe                           a lot                           observations
 *   learn      step, stepped          the last step's sum; a lot      its gradients; loss
 *   tail                              the packed tail
 *   features                          marks                           which it has; their features
 */
#pragma once

#include "train/share.h"

/* In one question. */
#define MARK_LIMIT ((size_t)4096)

/* In one answer, unless a single record is larger. */
#define RECORDS_BYTES (16 * MIB)

static inline size_t pupil_marks_at_once(size_t record_size)
{
	return MIN(MAX(RECORDS_BYTES / sizeof(half) / record_size, 1), MARK_LIMIT);
}

share_function pupil_answer;

/* Takes NULL. */
void pupil_destroy(struct pupil *pupil);

/* For a solver in this process: the record of each mark that is @present, unless @records is NULL. */
int pupil_read(struct pupil *pupil, half *records, bool *present, const uint64_t *marks,
	       size_t count, struct error *err);

/* The tail that it was sent, or nothing. Takes NULL. */
struct slice pupil_tail(const struct pupil *pupil);

/* Bit n is set if the split n blocks before the last seems to have this share's examples cached. */
int pupil_survey(struct share *share, int coding, uint32_t *cached, struct error *err);
