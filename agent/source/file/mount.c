// SPDX-License-Identifier: MIT
#include "source/file/mount.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"

bool mount_is_root(const char *path)
{
	struct stat self, parent;
	char above[PATH_MAX];
	struct error ignored;
	struct statx info;

	if (!statx(AT_FDCWD, path, 0, 0, &info) &&
	    (info.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT))
		return info.stx_attributes & STATX_ATTR_MOUNT_ROOT;
	/* Before Linux 5.8; this way misses a bind mount within one filesystem. */
	return !path_format(above, &ignored, "%s/..", path) && !stat(path, &self) &&
		!stat(above, &parent) && self.st_dev != parent.st_dev;
}

size_t mount_prefix_length(const char *path)
{
	char at[PATH_MAX];

	text_copy(at, path);
	while (!mount_is_root(at) && path_to_parent(at))
		continue;
	return at[1] ? strlen(at) : 0;
}

enum object_presence mount_check_presence(const char *path, size_t mount_length)
{
	char at[PATH_MAX];
	struct stat info;

	if (!lstat(path, &info))
		return S_ISDIR(info.st_mode) ? PRESENCE_DELETED : PRESENCE_THERE;
	if (errno != ENOENT && errno != ENOTDIR)
		return PRESENCE_UNREACHABLE;

	text_copy_sized(at, MIN(mount_length + 1, sizeof(at)), path);
	if (mount_length && !mount_is_root(at))
		return PRESENCE_UNREACHABLE;

	/* A link to a folder on a missing mount dangles. */
	text_copy(at, path);
	while (path_to_parent(at) && lstat(at, &info))
		continue;
	return stat(at, &info) ? PRESENCE_UNREACHABLE : PRESENCE_DELETED;
}
