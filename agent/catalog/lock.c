// SPDX-License-Identifier: MIT
#include "catalog/lock.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "catalog/db.h"

#define POLL_MICROSECONDS 5000

/* A shorter wait is part of normal work: it is neither announced nor cancelled. */
#define QUIET_SECONDS 2

/* The deadline if the holder is paused or blocked, and if it works, as on a very large "gc". */
#define IDLE_HOLDER_SECONDS 30
#define WORKING_HOLDER_SECONDS 600
#define WORKING_CPU_SHARE 0.02

/*
 * The kernel does not say which process has a lock of an open file description. So a holder also
 * locks the byte at its process id, within a range of this size that belongs to the lock.
 */
#define HOLDER_RANGE ((int64_t)1 << 32)

static atomic_bool cancelled;

void catalog_cancel_waits(void)
{
	cancelled = true;
}

static int set_byte(const struct catalog *catalog, int64_t offset, short type)
{
	struct flock range = { .l_type = type, .l_start = offset, .l_len = 1 };

	return fcntl(catalog->lock_fd, F_OFD_SETLK, &range) ? negative_errno() : 0;
}

/* The offset of a byte in the range that another connection has locked, or -1. */
static int64_t find_locked_byte(const struct catalog *catalog, int64_t start, int64_t length)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = start, .l_len = length };

	if (fcntl(catalog->lock_fd, F_OFD_GETLK, &range) || range.l_type == F_UNLCK)
		return -1;
	return range.l_start;
}

bool catalog_lock_is_held(const struct catalog *catalog, int64_t lock)
{
	return find_locked_byte(catalog, lock, 1) >= 0;
}

static int64_t holder_range(int64_t lock)
{
	return (lock + 1) * HOLDER_RANGE;
}

static pid_t find_holder(const struct catalog *catalog, int64_t lock)
{
	int64_t offset = find_locked_byte(catalog, holder_range(lock), HOLDER_RANGE);

	return offset < 0 ? 0 : (pid_t)(offset - holder_range(lock));
}

/* Later arguments are left out, since they may name photos. */
static void describe_process(char text[LOCK_HOLDER_SIZE], pid_t process)
{
	char path[32], words[PATH_MAX] = "";
	const char *command;
	ssize_t length;
	int fd;

	snprintf(text, LOCK_HOLDER_SIZE, "another program");
	if (!process)
		return;
	snprintf(text, LOCK_HOLDER_SIZE, "process %d", process);
	snprintf(path, sizeof(path), "/proc/%d/cmdline", process);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return;
	length = read(fd, words, sizeof(words) - 2);
	close(fd);
	if (length <= 0)
		return;
	command = words + strlen(words) + 1;
	if (*command == '-')
		command = "";
	snprintf(text, LOCK_HOLDER_SIZE, "process %d (%.40s%s%.40s)", process, path_name(words),
		 *command ? " " : "", command);
}

void catalog_describe_holder(char text[LOCK_HOLDER_SIZE], const struct catalog *catalog,
			     int64_t lock)
{
	describe_process(text, find_holder(catalog, lock));
}

static double process_cpu_seconds(pid_t process)
{
	clockid_t clock;

	if (!process || clock_getcpuclockid(process, &clock))
		return 0;
	return clock_read(clock);
}

/* At the first deadline, and each later one: say who is in the way, and whether to wait on. */
static int review_wait(struct lock_wait *wait, const struct catalog *catalog, int64_t lock,
		       struct error *err)
{
	pid_t holder = find_holder(catalog, lock);
	double now = clock_seconds(), cpu_seconds = process_cpu_seconds(holder);
	bool is_new = !wait->deadline || holder != wait->holder;
	bool works =
		cpu_seconds - wait->holder_cpu_seconds > WORKING_CPU_SHARE * IDLE_HOLDER_SECONDS;
	char name[LOCK_HOLDER_SIZE];

	describe_process(name, holder);
	if (cancelled)
		return error_set(err, -ECANCELED,
				 "interrupted while waiting for %s, which holds the catalog in %s",
				 name, catalog->folder);
	if (now - wait->start > WORKING_HOLDER_SECONDS || !(is_new || works))
		return error_set(
			err, -EBUSY,
			"gave up after %.0f s of waiting for %s, which holds the catalog in %s: "
			"see whether it is paused or its output is not being read, and try again",
			now - wait->start, name, catalog->folder);
	if (is_new)
		log_note("waiting for %s, which holds the catalog in %s", name, catalog->folder);
	wait->holder = holder;
	wait->holder_cpu_seconds = cpu_seconds;
	wait->deadline = now + IDLE_HOLDER_SECONDS;
	return 0;
}

int lock_wait_sleep(struct lock_wait *wait, const struct catalog *catalog, int64_t lock,
		    struct error *err)
{
	double now = clock_seconds();

	if (!wait->start)
		wait->start = now;
	usleep(POLL_MICROSECONDS);
	if (now - wait->start < QUIET_SECONDS || (now < wait->deadline && !cancelled))
		return 0;
	return review_wait(wait, catalog, lock, err);
}

static int try_lock(struct catalog *catalog, int64_t lock, short type, struct error *err)
{
	int ret;

	if (type == F_WRLCK) {
		ret = catalog_check_writable(catalog, err);
		if (ret)
			return ret;
	}
	if (catalog->lock_fd < 0)
		return 0;
	ret = set_byte(catalog, lock, type);
	if (ret)
		return error_code(err, ret, "cannot lock the catalog in %s", catalog->folder);
	set_byte(catalog, holder_range(lock) + getpid(), type == F_UNLCK ? F_UNLCK : F_RDLCK);
	return 0;
}

int catalog_lock(struct catalog *catalog, int64_t lock, short type, bool wait, struct error *err)
{
	struct lock_wait waited = { 0 };
	int ret;

	while ((ret = try_lock(catalog, lock, type, err)) == -EAGAIN && wait) {
		ret = lock_wait_sleep(&waited, catalog, lock, err);
		if (ret)
			break;
	}
	return ret;
}

void catalog_unlock(struct catalog *catalog, int64_t lock)
{
	struct error ignored;

	try_lock(catalog, lock, F_UNLCK, &ignored);
}

int catalog_lock_for_writing(struct catalog *catalog,
			     int (*attempt)(struct catalog *, const char *, struct error *),
			     const char *argument, int64_t obstacle, struct error *err)
{
	struct lock_wait waited = { 0 };
	int ret;

	/* Let waiting writers in first, or one that writes without a pause would starve them. */
	if (catalog_lock_is_held(catalog, LOCK_NEXT_WRITER))
		usleep(2 * POLL_MICROSECONDS);
	do {
		int64_t awaited = LOCK_WRITER;

		ret = try_lock(catalog, LOCK_WRITER, F_WRLCK, err);
		if (!ret) {
			catalog->writing = true;
			ret = attempt(catalog, argument, err);
			if (ret)
				catalog_unlock_writing(catalog);
			awaited = obstacle;
		}
		if (ret != -EAGAIN && ret != -EBUSY)
			break;
		set_byte(catalog, LOCK_NEXT_WRITER, awaited == LOCK_WRITER ? F_RDLCK : F_UNLCK);
		ret = lock_wait_sleep(&waited, catalog, awaited, err);
	} while (!ret);
	if (waited.start)
		set_byte(catalog, LOCK_NEXT_WRITER, F_UNLCK);
	return ret;
}

void catalog_unlock_writing(struct catalog *catalog)
{
	if (catalog->writing)
		catalog_unlock(catalog, LOCK_WRITER);
	catalog->writing = false;
}
