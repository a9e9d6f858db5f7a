/* SPDX-License-Identifier: MIT */
/* Asking the tuner that leads the cluster. */
#pragma once

#include "command.h"

/* Queue a job, and wait for it. Takes over @request. Either way, release *@result. */
int leader_run_job(struct run *run, json_t *request, json_t **result, struct error *err);

/*
 * Name the stores that a round's @result lacks, and add to --stats. Returns the exit code, or an
 * error.
 */
int leader_conclude(struct run *run, const json_t *result, struct error *err);
