// SPDX-License-Identifier: MIT
#include "source/file/watcher/libraries.h"

#include <linux/magic.h>
#include <linux/openat2.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "source/file/patterns.h"

/* The kinds of file handle that hold an inode number, of 32 or 64 bits, and then a generation. */
enum {
	HANDLE_INODE32 = 0x01,
	HANDLE_INODE64 = 0x81
};

bool libraries_contain(const struct watcher_config *config, const char *path)
{
	if (strstr(path, "/../") || !strcmp(path_name(path), ".."))
		return false;
	for (size_t i = 0; i < config->libraries.count; i++)
		if (path_within(path, config->libraries.words[i]))
			return true;
	return false;
}

/* The library that holds @real, or NULL, and its @path there. Libraries may come and go. */
static const char *find_library(const struct watcher_config *config, const char *real,
				char path[PATH_MAX])
{
	char root[PATH_MAX];
	struct error ignored;

	for (size_t i = 0; i < config->libraries.count; i++) {
		const char *library = config->libraries.words[i];

		if (!realpath(library, root) || !path_within(real, root))
			continue;
		if (path_format(path, &ignored, "%s%s", library[1] ? library : "",
				real + (root[1] ? strlen(root) : 0)))
			return NULL;
		return library;
	}
	return NULL;
}

/* Whether @path lies in a library, but no walk with @filter leads to it. */
static bool is_blocked(const struct watcher_config *config, const struct filter *filter,
		       const char *path)
{
	bool blocked = false;

	for (size_t i = 0; i < config->libraries.count; i++) {
		if (!path_within(path, config->libraries.words[i]))
			continue;
		blocked = filter_blocks(filter, config->libraries.words[i], path, false);
		if (!blocked)
			break;
	}
	return blocked;
}

/* Only the user's own exclusions count, since git-annex's links lead into a hidden folder. */
static bool leads_elsewhere(const struct watcher_config *config, const char *path, const char *real)
{
	struct filter filter = config->filter;
	char target[PATH_MAX];

	filter.no_defaults = true;
	if (!find_library(config, real, target))
		return true;
	return strcmp(target, path) != 0 && is_blocked(config, &filter, target) &&
		!is_blocked(config, &filter, path);
}

bool libraries_refuse_link(const struct watcher_config *config, const char *path)
{
	char real[PATH_MAX];

	return realpath(path, real) && leads_elsewhere(config, path, real);
}

int libraries_open(const struct watcher_config *config, const char *path)
{
	/* With no links allowed, nobody can swap one in between the check and the opening. */
	struct open_how how = { .flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY,
				.resolve = RESOLVE_NO_SYMLINKS };
	char real[PATH_MAX];
	struct stat info;
	int fd;

	if (!realpath(path, real) || stat(real, &info))
		return negative_errno();
	if (leads_elsewhere(config, path, real))
		return -EXDEV;
	if (!S_ISREG(info.st_mode))
		return -EINVAL;
	fd = (int)syscall(SYS_openat2, AT_FDCWD, real, &how, sizeof(how));
	if (fd < 0)
		return negative_errno();
	if (!fstat(fd, &info) && S_ISREG(info.st_mode))
		return fd;
	close(fd);
	return -EINVAL;
}

/* If the catalog lies in a library, the worker's own writes must not come back to it as news. */
static bool is_catalogs(const struct watcher_config *config, const char *real)
{
	char state[PATH_MAX];

	return !config->is_photo_name(real) && realpath(config->state, state) &&
		path_within(real, state);
}

int libraries_check(const struct word_list *libraries, struct filter *filter, struct error *err)
{
	char *const *names = libraries->words;
	char inner[PATH_MAX], outer[PATH_MAX];

	for (size_t i = 0; i < libraries->count; i++) {
		if (!realpath(names[i], inner)) {
			log_warning(
				"the library %s: %s; it is looked for again at each scan and mount",
				names[i], strerrordesc_np(errno));
			continue;
		}
		for (size_t k = 0; k < libraries->count; k++)
			if (realpath(names[k], outer) && path_within(inner, outer) &&
			    !path_within(names[i], names[k]))
				return error_set(err, -EINVAL,
						 "the library %s is %s again, or a part of it, by "
						 "another name",
						 names[i], names[k]);
	}
	return patterns_resolve(filter, libraries, err);
}

bool libraries_name(const struct watcher_config *config, const char *real, char path[PATH_MAX])
{
	const char *library = find_library(config, real, path);
	struct stat info;

	return library && !is_catalogs(config, real) &&
		!filter_blocks(&config->filter, library, path,
			       !lstat(real, &info) && S_ISDIR(info.st_mode));
}

bool libraries_reach_by_name(const struct watcher_config *config, const char *real)
{
	struct watcher_config by_name = *config;
	char path[PATH_MAX];

	by_name.filter.by_name_only = true;
	return libraries_name(&by_name, real, path);
}

static int add_volume(struct volume **volumes, size_t *count, const char *path)
{
	struct volume found, *volume;
	struct stat info;

	if (!realpath(path, found.path) || stat(path, &info) || statfs(path, &found.info))
		return 0;
	found.device = info.st_dev;
	volume = array_append(*volumes, *count);
	if (!volume)
		return -ENOMEM;
	*volume = found;
	return 0;
}

int libraries_volumes(const struct watcher_config *config, struct volume **volumes, size_t *count)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	const struct mntent *mount;
	char path[PATH_MAX];
	int ret = 0;

	*volumes = NULL;
	*count = 0;
	for (size_t i = 0; !ret && i < config->libraries.count; i++)
		ret = add_volume(volumes, count, config->libraries.words[i]);
	while (!ret && mounts && (mount = getmntent(mounts)))
		if (libraries_name(config, mount->mnt_dir, path))
			ret = add_volume(volumes, count, mount->mnt_dir);
	if (mounts)
		endmntent(mounts);
	return ret;
}

static int name_descriptor(int fd, char real[PATH_MAX])
{
	struct stat opened, named;
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	memset(real, 0, PATH_MAX);
	if (fstat(fd, &opened) || readlink(link, real, PATH_MAX - 1) < 0)
		return negative_errno();
	if (!opened.st_nlink)
		return -ESTALE;
	if (lstat(real, &named) || named.st_ino != opened.st_ino || named.st_dev != opened.st_dev)
		return -ENODATA;
	return 0;
}

int volume_resolve(const struct volume *volume, struct file_handle *handle, char real[PATH_MAX])
{
	int fd, ret, anchor = open(volume->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (anchor < 0)
		return negative_errno();
	fd = open_by_handle_at(anchor, handle, O_PATH | O_CLOEXEC);
	ret = fd < 0 ? negative_errno() : name_descriptor(fd, real);
	if (fd >= 0)
		close(fd);
	close(anchor);
	return ret;
}

int volume_resolve_inode(const struct volume *volume, uint64_t inode, uint32_t generation,
			 char real[PATH_MAX])
{
	size_t inode_size =
		volume->info.f_type == XFS_SUPER_MAGIC ? sizeof(inode) : sizeof(uint32_t);
	union {
		struct file_handle handle;
		char bytes[sizeof(struct file_handle) + sizeof(inode) + sizeof(generation)];
	} made;

	made.handle.handle_type = inode_size == sizeof(inode) ? HANDLE_INODE64 : HANDLE_INODE32;
	made.handle.handle_bytes = inode_size + sizeof(generation);
	memcpy(mempcpy(made.bytes + sizeof(made.handle), &inode, inode_size), &generation,
	       sizeof(generation));
	return volume_resolve(volume, &made.handle, real);
}
