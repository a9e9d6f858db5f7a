/* SPDX-License-Identifier: MIT */
/*
 * A shard's part in training blocks before the head: it runs the frozen front on its photos, and
 * may hold a stage. Nothing that the solver says is trusted. Beside those of stage_answer(), its
 * questions are:
 *
 *   kind       fields                 data                            answer
 *   enrol      memory                 the hyperparameters, the split
 *   stage      duty, first, end, ...
 *   records                           marks                           which it has; their records
 *   observe                           a minibatch                           observations
 *   learn      step, stepped          the last step's sum; a minibatch      its gradients; loss
 *   tuned suffix                              the packed tuned suffix
 *   features                          marks                           which it has; their features
 */
#pragma once

#include "train/question.h"

/* In one question. */
#define MARK_LIMIT ((size_t)4096)

/* In one answer, unless a single record is larger. */
#define RECORDS_BYTES (16 * MIB)

static inline size_t finetune_worker_marks_at_once(size_t record_size)
{
	return MIN(MAX(RECORDS_BYTES / sizeof(half) / record_size, 1), MARK_LIMIT);
}

shard_function finetune_worker_answer;

/* Takes NULL. */
void finetune_worker_destroy(struct finetune_worker *finetune_worker);

/*
 * For a solver in this process: the record of each mark that is @present, unless @records is NULL.
 */
int finetune_worker_read(struct finetune_worker *finetune_worker, half *records, bool *present,
			 const uint64_t *marks, size_t count, struct error *err);

/* The tuned suffix that it was sent, or nothing. Takes NULL. */
struct slice finetune_worker_suffix(const struct finetune_worker *finetune_worker);

/* Bit n is set if the split n blocks before the last seems to have this shard's examples cached. */
int finetune_worker_survey(struct shard *shard, int coding, uint32_t *cached, struct error *err);
