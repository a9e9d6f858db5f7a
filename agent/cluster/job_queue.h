/* SPDX-License-Identifier: MIT */
/*
 * The queue of jobs for whichever tuner leads. A job stays in NATS until it is done, so a standby
 * takes up what its predecessor left; and the registry records it with its outcome, so none takes
 * effect twice.
 */
#pragma once

#include "cluster/cluster.h"
#include "train/train.h"

#define JOB_ID_SIZE 25

/*
 * The request for a training; if @planned, by the method that the planner chooses. NULL for want of
 * memory.
 */
json_t *job_describe_training(const struct train_options *options, bool planned);

/* Returns whether it is planned. @options borrows from @request. */
int job_read_training(struct train_options *options, const json_t *request, struct error *err);

/*
 * Queue @request, which this takes over, and wait for its result. A job that fails gives its error.
 */
int job_run(struct cluster *cluster, json_t *request, json_t **result, struct error *err);

/*
 * For the leader. Returns 1 and the oldest job, or 0. Those that nobody may ask for are thrown
 * away.
 */
int job_next(struct cluster *cluster, char id[JOB_ID_SIZE], json_t **request, struct error *err);

/* The result counts once the job is removed, and until then may be replaced. */
int job_set_result(struct cluster *cluster, const char *id, const json_t *result,
		   struct error *err);

/* Its message is the one in @err. */
int job_set_failure(struct cluster *cluster, const char *id, struct error *err);
int job_remove(struct cluster *cluster, const char *id, struct error *err);

/* Remove one that the registry has as done. If its result is gone, the command is told as much. */
int job_close(struct cluster *cluster, const char *id, struct error *err);

/* Erase the results that no command has come for in a day. */
int jobs_sweep(struct cluster *cluster, struct error *err);
