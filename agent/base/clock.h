/* SPDX-License-Identifier: MIT */
/* Monotonic time in seconds, for rates and deadlines. */
#pragma once

#include <time.h>

/* Zero if there is no such clock. */
static inline double clock_read(clockid_t clock)
{
	struct timespec now = { 0 };

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline double clock_seconds(void)
{
	return clock_read(CLOCK_MONOTONIC);
}
