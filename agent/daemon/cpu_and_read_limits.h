/* SPDX-License-Identifier: MIT */
/* Holds the worker to its limits on CPU time and reading, on average. Any threads may share one. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/config.h"

struct rate_limiter {
	const struct agent_config *config;
	const atomic_bool *stop; /* ends any wait */

	pthread_mutex_t lock; /* guards the rest */
	double cpu_seconds; /* that have been accounted for */
	double cpu_paid_until, read_paid_until;
};

void rate_limiter_init(struct rate_limiter *limiter, const struct agent_config *config,
		       const atomic_bool *stop);

/* Account for @bytes and the CPU time used so far, and wait until both are within the limits. */
void rate_limiter_wait(struct rate_limiter *limiter, size_t bytes);
