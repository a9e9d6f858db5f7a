// SPDX-License-Identifier: MIT
#include "base/thread.h"

#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <linux/ioprio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"

#define NICENESS 19
#define CGROUP_ROOT "/sys/fs/cgroup"

int thread_start(struct thread *thread, const char *name, void *(*run)(void *), void *argument,
		 struct error *err)
{
	sigset_t blocked, previous;
	pthread_t id;
	int ret;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGINT);
	sigaddset(&blocked, SIGTERM);
	sigaddset(&blocked, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &blocked, &previous);
	ret = pthread_create(&id, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (ret)
		return error_code(err, -ret, "cannot start the %s thread", name);
	pthread_setname_np(id, name);
	if (thread)
		*thread = (struct thread){ .id = id, .started = true };
	else
		pthread_detach(id);
	return 0;
}

void thread_join(struct thread *thread)
{
	if (thread->started)
		pthread_join(thread->id, NULL);
	thread->started = false;
}

void thread_yield_to_others(void)
{
	if (syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0,
		    IOPRIO_CLASS_IDLE << IOPRIO_CLASS_SHIFT) ||
	    setpriority(PRIO_PROCESS, 0, NICENESS))
		log_warning("cannot lower the priority of background work: %s",
			    strerrordesc_np(errno));
}

/* The first line of a file that starts with @prefix, without the prefix or the newline. */
static const char *read_line(const char *folder, const char *name, const char *prefix,
			     char line[PATH_MAX])
{
	const char *found = NULL;
	FILE *file;

	snprintf(line, PATH_MAX, "%.4000s/%s", folder, name);
	file = fopen(line, "re");
	if (!file)
		return "";
	while (!found && fgets(line, PATH_MAX, file)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, prefix, strlen(prefix)))
			found = line + strlen(prefix);
	}
	fclose(file);
	return found ?: "";
}

static long apply_quota(long cpus, long quota, long period)
{
	return quota > 0 && period > 0 ? MIN(cpus, DIV_ROUND_UP(quota, period)) : cpus;
}

int thread_cpu_count(void)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN), quota;
	char group[PATH_MAX], line[PATH_MAX], *rest;
	cpu_set_t allowed;

	if (!sched_getaffinity(0, sizeof(allowed), &allowed))
		cpus = CPU_COUNT(&allowed);

	/* In version 2 of cgroups, the quota of every ancestor applies. */
	snprintf(group, sizeof(group), CGROUP_ROOT "%.4000s",
		 read_line("/proc/self", "cgroup", "0::", line));
	for (; strlen(group) >= strlen(CGROUP_ROOT); path_to_parent(group)) {
		quota = strtol(read_line(group, "cpu.max", "", line), &rest, 10);
		cpus = apply_quota(cpus, quota, strtol(rest, NULL, 10));
	}

	quota = strtol(read_line(CGROUP_ROOT, "cpu/cpu.cfs_quota_us", "", line), NULL, 10);
	cpus = apply_quota(
		cpus, quota,
		strtol(read_line(CGROUP_ROOT, "cpu/cpu.cfs_period_us", "", line), NULL, 10));
	return (int)MAX(cpus, 1);
}

static size_t apply_limit(size_t size, const char *limit)
{
	return MIN(size, strtoull(limit, NULL, 10) ?: size);
}

size_t thread_memory_size(void)
{
	size_t size = (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	char group[PATH_MAX], line[PATH_MAX];

	snprintf(group, sizeof(group), CGROUP_ROOT "%.4000s",
		 read_line("/proc/self", "cgroup", "0::", line));
	for (; strlen(group) >= strlen(CGROUP_ROOT); path_to_parent(group))
		size = apply_limit(size, read_line(group, "memory.max", "", line));
	return apply_limit(size,
			   read_line(CGROUP_ROOT "/memory", "memory.limit_in_bytes", "", line));
}
