// SPDX-License-Identifier: MIT
#include "source/file/file_source.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "source/file/mount.h"
#include "source/file/walk.h"

int file_source_read(struct source *source, const char *path, size_t limit, struct bytes *bytes,
		     struct error *err)
{
	struct file_source *files = file_source_of(source);
	size_t size;
	char *data;
	int ret = file_load_opened(files->open(files, path, NULL), path, limit, &data, &size, err);

	if (!ret)
		*bytes = (struct bytes){ .data = (uint8_t *)data, .size = size, .room = size };
	return ret;
}

ssize_t file_source_read_start(struct source *source, const char *path, void *data, size_t size)
{
	struct file_source *files = file_source_of(source);
	int fd = files->open(files, path, NULL);
	ssize_t result;

	if (fd < 0)
		return fd;
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* no read-ahead into a video */
	result = pread(fd, data, size, 0);
	if (result < 0)
		result = negative_errno();
	close(fd);
	return result;
}

static int local_open(struct file_source *files, const char *path, struct ndpipe_version *version)
{
	/* O_NONBLOCK, in case somebody has put a pipe in the photo's place. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (version)
		*version = (struct ndpipe_version){ 0 };
	return fd < 0 ? negative_errno() : fd;
}

static int local_list(struct source *source, struct walk *walk, struct error *err)
{
	return walk_run(walk, err);
}

static enum object_presence local_presence(struct source *source, const char *path,
					   size_t mount_length)
{
	return mount_check_presence(path, mount_length);
}

static int local_stat(struct source *source, const char *path, struct stamp *stamp)
{
	struct stat info;

	if (stat(path, &info))
		return negative_errno();
	*stamp = stamp_from_stat(&info);
	return S_ISDIR(info.st_mode) ? -EISDIR : 0;
}

struct source *local_source(void)
{
	static const struct source_operations operations = {
		.list = local_list,
		.presence = local_presence,
		.stat = local_stat,
		.read = file_source_read,
		.read_start = file_source_read_start,
		.read_many = file_source_read_many,
		.acknowledge = file_source_acknowledge,
	};
	static struct file_source local = {
		.source = { .operations = &operations, .changes = -1 },
		.open = local_open,
		.module = -1,
	};

	return &local.source;
}
