/* SPDX-License-Identifier: MIT */
/* Named threads, and how many of them the machine can keep busy. */
#pragma once

#include <pthread.h>

#include "base/error.h"

struct thread {
	pthread_t id;
	bool started;
};

/*
 * The new thread leaves SIGINT, SIGTERM and SIGHUP to the thread that runs main().
 * With no @thread, it is never joined.
 */
int thread_start(struct thread *thread, const char *name, void *(*run)(void *), void *argument,
		 struct error *err);

/* Does nothing for a zeroed thread that never started. */
void thread_join(struct thread *thread);

/* The CPUs that this process may use: its affinity mask, capped by its cgroup's quota. */
int thread_cpu_count(void);

/* The bytes of memory that it may use: the machine's, capped by its cgroup's limit. */
size_t thread_memory_size(void);

/*
 * Give the calling thread the lowest priority, for good. Threads, helpers and io_uring's workers
 * inherit it.
 */
void thread_yield_to_others(void);
