// SPDX-License-Identifier: MIT
#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

int file_read_at(int fd, void *data, size_t size, off_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = pread(fd, (char *)data + done, size - done, offset + (off_t)done);

		if (got > 0)
			done += got;
		else if (!got)
			return -ENODATA;
		else if (errno != EINTR)
			return negative_errno();
	}
	return 0;
}

int file_write_at(int fd, const void *data, size_t size, off_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t put =
			pwrite(fd, (const char *)data + done, size - done, offset + (off_t)done);

		if (put >= 0)
			done += put;
		else if (errno != EINTR)
			return negative_errno();
	}
	return 0;
}

/* Returns @fd, or closes it. */
static int measure(int fd, const char *path, size_t *size, struct error *err)
{
	struct stat info;

	if (fd < 0)
		return error_code(err, fd, "%s", path);
	if (fstat(fd, &info) || !S_ISREG(info.st_mode)) {
		close(fd);
		return error_set(err, -EINVAL, "%s: not a regular file", path);
	}
	*size = info.st_size;
	return fd;
}

static int open_for_reading(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	return fd < 0 ? negative_errno() : fd;
}

int file_open_regular(const char *path, size_t *size, struct error *err)
{
	return measure(open_for_reading(path), path, size, err);
}

int file_load(const char *path, size_t limit, char **data, size_t *size, struct error *err)
{
	return file_load_opened(open_for_reading(path), path, limit, data, size, err);
}

int file_load_opened(int fd, const char *path, size_t limit, char **data, size_t *size,
		     struct error *err)
{
	int ret;

	*data = NULL;
	fd = measure(fd, path, size, err);
	if (fd < 0)
		return fd;
	if (*size > limit) {
		close(fd);
		return error_set(err, -EFBIG, "%s: %zu MiB is over the limit of %zu MiB", path,
				 DIV_ROUND_UP(*size, MIB), DIV_ROUND_UP(limit, MIB));
	}
	*data = calloc(1, *size + 1);
	ret = *data ? file_read_at(fd, *data, *size, 0) : -ENOMEM;
	close(fd);
	if (!ret)
		return 0;
	free(*data);
	*data = NULL;
	return error_code(err, ret, "%s", path);
}

int file_open_nameless(const char *folder, struct error *err)
{
	char path[PATH_MAX];
	int fd, ret = path_format(path, err, "%s/spill-XXXXXX", folder);

	if (ret)
		return ret;
	fd = mkostemp(path, O_CLOEXEC);
	if (fd >= 0 && !unlink(path))
		return fd;
	ret = error_errno(err, "cannot write %s", path);
	if (fd >= 0)
		close(fd);
	return ret;
}

int file_make_folders(const char *path, mode_t mode, struct error *err)
{
	char parent[PATH_MAX];
	struct stat info;
	int ret;

	ret = path_format(parent, err, "%s", path);
	if (ret)
		return ret;
	for (char *slash = strchr(parent, '/'); slash && slash[1]; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (*parent && mkdir(parent, 0777) && errno != EEXIST)
			return error_errno(err, "cannot make the folder %s", parent);
		*slash = '/';
	}
	if (mkdir(path, mode) && errno != EEXIST)
		return error_errno(err, "cannot make the folder %s", path);
	if (stat(path, &info) || !S_ISDIR(info.st_mode))
		return error_code(err, -ENOTDIR, "%s", path);
	return 0;
}

void file_inherit_owner(const char *path)
{
	char parent[PATH_MAX];
	struct stat info;

	text_copy(parent, path);
	if (!geteuid() && path_to_parent(parent) && !stat(parent, &info) && info.st_uid &&
	    lchown(path, info.st_uid, info.st_gid))
		log_warning("cannot give %s to the owner of its folder", path);
}

void file_copy_access(int fd, const char *model)
{
	struct stat own, wanted;
	mode_t mode;

	if (fstat(fd, &own) || stat(model, &wanted))
		return;
	mode = wanted.st_mode & DEFFILEMODE;
	if (!geteuid() && wanted.st_uid && fchown(fd, wanted.st_uid, -1))
		log_warning("cannot give a new file to the owner of %s", model);
	/* Another group than the model's gets only what everyone gets. */
	if (own.st_gid != wanted.st_gid && fchown(fd, -1, wanted.st_gid))
		mode = (mode & ~S_IRWXG) | (mode & S_IRWXO) << 3;
	/* Whoever may read a folder may enter it. */
	if (S_ISDIR(own.st_mode))
		mode |= (mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 2;
	fchmod(fd, mode);
}

int file_list_folder(struct word_list *names, const char *folder, const char *pattern,
		     struct error *err)
{
	DIR *listing = opendir(folder);
	const struct dirent *entry;
	int ret = 0;

	if (!listing)
		return errno == ENOENT ? 0 : error_errno(err, "%s", folder);
	while (!ret && (entry = readdir(listing)))
		if (!fnmatch(pattern, entry->d_name, 0))
			ret = word_list_add_copy(names, entry->d_name, err);
	closedir(listing);
	return ret;
}

int file_sync_folder(const char *path, struct error *err)
{
	int ret = 0, fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return error_errno(err, "%s", path);
	/* Some network filesystems cannot sync a folder, and say so with EINVAL. */
	if (fsync(fd) && errno != EINVAL)
		ret = error_errno(err, "cannot sync %s", path);
	close(fd);
	return ret;
}

static int open_draft(struct draft *draft, const char *path, mode_t mode, struct error *err)
{
	struct stat info;
	int ret, fd;

	draft->stream = NULL;
	draft->temporary[0] = '\0';
	ret = path_absolute(draft->path, path, err);
	if (ret)
		return ret;
	if (!lstat(path, &info) && !S_ISREG(info.st_mode)) {
		draft->stream = fopen(path, "ae");
		/* Appending spares what /dev/stdout already holds; a link to a file starts anew. */
		if (draft->stream && !path_within(draft->path, "/dev"))
			draft->stream = freopen(path, "we", draft->stream);
	} else {
		ret = path_format(draft->temporary, err, "%s.%d.part", draft->path, getpid());
		if (ret)
			return ret;
		unlink(draft->temporary);
		fd = open(draft->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		draft->stream = fd < 0 ? NULL : fdopen(fd, "w");
		if (fd >= 0 && !draft->stream)
			close(fd);
	}
	return draft->stream ? 0 : error_errno(err, "cannot write %s", path);
}

int draft_open(struct draft *draft, const char *path, struct error *err)
{
	return open_draft(draft, path, 0666, err);
}

int draft_open_private(struct draft *draft, const char *path, struct error *err)
{
	return open_draft(draft, path, 0600, err);
}

int draft_commit(struct draft *draft, struct error *err)
{
	int ret = 0;

	if (fflush(draft->stream) || ferror(draft->stream) ||
	    (*draft->temporary &&
	     (fsync(fileno(draft->stream)) || rename(draft->temporary, draft->path))))
		ret = error_errno(err, "cannot write %s", draft->path);
	draft_abandon(draft);
	return ret;
}

void draft_abandon(struct draft *draft)
{
	if (!draft->stream)
		return;
	fclose(draft->stream);
	draft->stream = NULL;
	if (*draft->temporary)
		unlink(draft->temporary);
}
