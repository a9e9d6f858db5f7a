// SPDX-License-Identifier: MIT
#include "source/access.h"

#include <fcntl.h>

static int open_directly(struct access *access, const char *path, struct ndpipe_version *version)
{
	/* O_NONBLOCK, in case somebody has put a pipe in the photo's place. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (version)
		*version = (struct ndpipe_version){ 0 };
	return fd < 0 ? negative_errno() : fd;
}

static enum mount_state check_directly(struct access *access, const char *path, size_t mount_length)
{
	return mount_check_presence(path, mount_length);
}

static int walk_directly(struct access *access, struct walk *walk, struct error *err)
{
	return walk_run(walk, err);
}

struct access direct_access = { open_directly, check_directly, walk_directly, .module = -1 };
