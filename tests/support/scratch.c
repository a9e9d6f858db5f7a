// SPDX-License-Identifier: MIT
#include "tests/support/scratch.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

void scratch_abort(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
	abort();
}

void scratch_folder(char folder[PATH_MAX])
{
	snprintf(folder, PATH_MAX, "%s/ndpipe-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	require(mkdtemp(folder));
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
	return remove(path);
}

void scratch_remove(const char *folder)
{
	require(!nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS));
}

void scratch_write(char path[PATH_MAX], const char *folder, const char *name, const void *data,
		   size_t size)
{
	char parent[PATH_MAX];
	struct error err;
	int fd;

	require(!path_format(path, &err, "%s/%s", folder, name));
	text_copy(parent, path);
	path_to_parent(parent);
	require(!file_make_folders(parent, 0777, &err));
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
	require(fd >= 0 && !file_write_at(fd, data, size, 0) && !close(fd));
}

int scratch_memory_file(const void *data, size_t size)
{
	int fd = memfd_create("scratch", 0);

	require(fd >= 0 && !file_write_at(fd, data, size, 0));
	return fd;
}
