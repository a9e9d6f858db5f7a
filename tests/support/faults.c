// SPDX-License-Identifier: MIT
/*
 * Preloaded to make storage fail. It counts the calls that change something below $FAULT_FOLDER, or
 * that one file, lists them in $FAULT_LOG, and at call number $FAULT_AT does what $FAULT_MODE says:
 *
 *   once   fail that call       from   fail it and all later ones
 *   kill   write half of the data, and die
 *   stop   pause before that call, as after Ctrl-Z
 *
 * With $FAULT_FILESYSTEM, a magic number, that folder seems to be on that kind of filesystem.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#define real(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

enum verdict {
	PASS,
	FAIL,
	KILL
};

static bool is_watched(const char *path)
{
	const char *folder = getenv("FAULT_FOLDER");
	size_t length = folder ? strlen(folder) : 0;

	return folder && !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

static enum verdict decide(const char *call, const char *path)
{
	const char *mode = getenv("FAULT_MODE") ?: "";
	long number, at = strtol(getenv("FAULT_AT") ?: "0", NULL, 10);
	static atomic_long calls;
	int log;

	if (!is_watched(path))
		return PASS;
	number = ++calls;
	log = open(getenv("FAULT_LOG") ?: "/dev/null", O_WRONLY | O_CREAT | O_APPEND, 0666);
	dprintf(log, "%s %s\n", call, path);
	close(log);
	if (!at || number < at || (number > at && strcmp(mode, "from") != 0))
		return PASS;
	if (!strcmp(mode, "stop")) {
		raise(SIGSTOP);
		return PASS;
	}
	return strcmp(mode, "kill") ? FAIL : KILL;
}

static enum verdict decide_open_file(const char *call, int fd)
{
	char link[64], path[PATH_MAX] = "";

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof(path) - 1) < 0 ? PASS : decide(call, path);
}

static bool fails(enum verdict verdict, int cause)
{
	if (verdict == KILL)
		kill(getpid(), SIGKILL);
	if (verdict == FAIL)
		errno = cause;
	return verdict != PASS;
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
	enum verdict verdict = decide_open_file("write", fd);

	if (verdict == KILL)
		real(pwrite64)(fd, data, size / 2, offset);
	return fails(verdict, ENOSPC) ? -1 : real(pwrite64)(fd, data, size, offset);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset)
{
	return pwrite64(fd, data, size, offset);
}

ssize_t write(int fd, const void *data, size_t size)
{
	return fails(decide_open_file("write", fd), ENOSPC) ? -1 : real(write)(fd, data, size);
}

/* Nothing here outlives the machine, so a sync that passes need not take its time. */
int fsync(int fd)
{
	return fails(decide_open_file("sync", fd), EIO) ? -1 : 0;
}

int fdatasync(int fd)
{
	return fsync(fd);
}

int ftruncate64(int fd, off64_t size)
{
	return fails(decide_open_file("truncate", fd), EIO) ? -1 : real(ftruncate64)(fd, size);
}

int ftruncate(int fd, off_t size)
{
	return ftruncate64(fd, size);
}

int rename(const char *from, const char *to)
{
	return fails(decide("rename", to), ENOSPC) ? -1 : real(rename)(from, to);
}

int symlink(const char *target, const char *path)
{
	return fails(decide("symlink", path), ENOSPC) ? -1 : real(symlink)(target, path);
}

int unlinkat(int folder, const char *name, int flags)
{
	return fails(decide_open_file("unlink", folder), EIO) ? -1 :
								real(unlinkat)(folder, name, flags);
}

int statfs64(const char *path, struct statfs64 *info)
{
	const char *magic = getenv("FAULT_FILESYSTEM");
	int ret = real(statfs64)(path, info);

	if (!ret && magic && is_watched(path))
		info->f_type = strtol(magic, NULL, 0);
	return ret;
}
