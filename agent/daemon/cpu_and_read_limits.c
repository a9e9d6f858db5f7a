// SPDX-License-Identifier: MIT
#include "daemon/cpu_and_read_limits.h"

#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/clock.h"

/* How much unused allowance may be saved up. */
#define BURST_SECONDS 1.0

#define PAUSE_MICROSECONDS 50000

/* Helpers count once they have exited, which they do at the end of each batch. */
static double cpu_seconds_used(void)
{
	struct rusage own, helpers;
	struct timeval total;

	getrusage(RUSAGE_SELF, &own);
	getrusage(RUSAGE_CHILDREN, &helpers);
	timeradd(&own.ru_utime, &own.ru_stime, &total);
	timeradd(&total, &helpers.ru_utime, &total);
	timeradd(&total, &helpers.ru_stime, &total);
	return (double)total.tv_sec + (double)total.tv_usec * 1e-6;
}

/* Each use is paid for in time, at the rate that the limit allows. Returns when all is paid. */
static double charge(struct rate_limiter *limiter, size_t bytes)
{
	const struct agent_config *config = limiter->config;
	double floor = clock_seconds() - BURST_SECONDS, used, until;

	pthread_mutex_lock(&limiter->lock);
	if (config->cpu_limit) {
		used = cpu_seconds_used() - limiter->cpu_seconds;
		limiter->cpu_seconds += used;
		limiter->cpu_paid_until = MAX(limiter->cpu_paid_until, floor) +
			used * 100 / (double)config->cpu_limit;
	}
	if (config->read_limit)
		limiter->read_paid_until = MAX(limiter->read_paid_until, floor) +
			(double)bytes / (double)config->read_limit;
	until = MAX(limiter->cpu_paid_until, limiter->read_paid_until);
	pthread_mutex_unlock(&limiter->lock);
	return until;
}

void rate_limiter_wait(struct rate_limiter *limiter, size_t bytes)
{
	for (double until = charge(limiter, bytes); clock_seconds() < until && !*limiter->stop;)
		usleep(PAUSE_MICROSECONDS);
}

void rate_limiter_init(struct rate_limiter *limiter, const struct agent_config *config,
		       const atomic_bool *stop)
{
	*limiter = (struct rate_limiter){
		.config = config,
		.stop = stop,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.cpu_seconds = cpu_seconds_used(),
	};
}
