// SPDX-License-Identifier: MIT
#include "exchange/sidecar_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define ACL "system.posix_acl_access"

/* Give @fd the attribute @name exactly as @from has or lacks it. Returns whether that worked. */
static bool copy_attribute(int fd, const char *from, const char *name)
{
	static char value[XATTR_SIZE_MAX], present[XATTR_SIZE_MAX];
	ssize_t size = getxattr(from, name, value, sizeof(value));

	if (size < 0 && errno != ENODATA && errno != ENOTSUP)
		return false;
	if (size < 0)
		return !fremovexattr(fd, name) || errno == ENODATA || errno == ENOTSUP;
	/* A security label may be right already, and not ours to set. */
	if (fgetxattr(fd, name, present, sizeof(present)) == size && !memcmp(present, value, size))
		return true;
	return !fsetxattr(fd, name, value, size, 0);
}

/* Returns whether @fd is now all that @from is, but for its contents. */
static bool copy_identity(int fd, const char *from, const struct stat *info)
{
	static char names[XATTR_LIST_MAX];
	ssize_t size = listxattr(from, names, sizeof(names));

	if (size < 0 && errno != ENOTSUP)
		return false;
	if (fchown(fd, info->st_uid, info->st_gid))
		return false;
	for (ssize_t at = 0; at < size; at += (ssize_t)strlen(names + at) + 1)
		if (!copy_attribute(fd, from, names + at))
			return false;
	/* It may have inherited an ACL from the folder. */
	return copy_attribute(fd, from, ACL) && !fchmod(fd, info->st_mode & ALLPERMS);
}

/*
 * As stat(), but without the permissions of those who can reach @sidecar and not @photo. A link may
 * lead to a photo in a folder that they cannot enter.
 */
static int stat_reachable(const char *photo, const char *sidecar, struct stat *info)
{
	char folder[PATH_MAX], place[PATH_MAX], parent[PATH_MAX];
	struct stat passed;

	text_copy(parent, sidecar);
	path_to_parent(parent);
	if (stat(photo, info) || !realpath(photo, folder) ||
	    (!realpath(sidecar, place) && !realpath(parent, place)))
		return -1;
	while (path_to_parent(folder) && !path_within(place, folder)) {
		if (stat(folder, &passed))
			return -1;
		if (passed.st_mode & S_IXOTH)
			continue;
		info->st_mode &= ~S_IRWXO;
		if (!(passed.st_mode & S_IXGRP) || passed.st_gid != info->st_gid ||
		    getxattr(folder, ACL, NULL, 0) > 0)
			info->st_mode &= ~S_IRWXG;
	}
	return 0;
}

/* Filesystems without owners or modes refuse these calls, and have nothing to keep private. */
static void copy_access(int fd, const char *photo, const struct stat *info)
{
	mode_t mode = (info->st_mode & DEFFILEMODE) | S_IRUSR | S_IWUSR;
	bool same_group = !fchown(fd, info->st_uid, info->st_gid) || !fchown(fd, -1, info->st_gid);

	if (!same_group) /* ours gets what everyone gets */
		mode = (mode & ~S_IRWXG) | (mode & S_IRWXO) << 3;
	if (!copy_attribute(fd, photo, ACL))
		mode &= S_IRWXU;
	fchmod(fd, mode);
}

int sidecar_file_create(const char *path, const char *photo, struct slice text, struct error *err)
{
	struct draft draft;
	struct stat info;
	int ret;

	if (stat_reachable(photo, path, &info))
		return error_errno(err, "%s", photo);
	ret = draft_open_private(&draft, path, err);
	if (ret)
		return ret;
	copy_access(fileno(draft.stream), photo, &info);
	fwrite(text.data, 1, text.size, draft.stream);
	return draft_commit(&draft, err);
}

bool sidecar_file_has_more_readers(const char *path, const char *photo)
{
	static char own_acl[XATTR_SIZE_MAX], photo_acl[XATTR_SIZE_MAX];
	ssize_t own_size = MAX(getxattr(path, ACL, own_acl, sizeof(own_acl)), 0);
	ssize_t photo_size = MAX(getxattr(photo, ACL, photo_acl, sizeof(photo_acl)), 0);
	bool same_acl = own_size == photo_size && !memcmp(own_acl, photo_acl, own_size);
	struct stat own, wanted;
	bool group_reads;

	if (stat(path, &own) || stat_reachable(photo, path, &wanted))
		return true;
	if (wanted.st_mode & S_IROTH)
		return false;
	group_reads = (wanted.st_mode & S_IRGRP) && own.st_gid == wanted.st_gid && same_acl;
	if ((own.st_mode & S_IROTH) || ((own.st_mode & S_IRGRP) && !group_reads))
		return true;
	/* A file's owner is taken to be in its group. */
	return own.st_uid != wanted.st_uid && own.st_uid != 0 && !group_reads;
}

int sidecar_file_restrict(const char *path, const char *photo, struct error *err)
{
	struct stat wanted;
	int fd;

	if (stat_reachable(photo, path, &wanted))
		return error_errno(err, "%s", photo);
	/* An ACL says that somebody chose who may read it. */
	if (!sidecar_file_has_more_readers(path, photo) || getxattr(path, ACL, NULL, 0) > 0)
		return 0;
	fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return error_errno(err, "%s", path);
	copy_access(fd, photo, &wanted);
	close(fd);
	return 0;
}

static int name_journal(char journal[PATH_MAX], const char *real, struct error *err)
{
	return path_format(journal, err, "%s.ndpipe-journal", real);
}

/* It holds the new text, a NUL, and the old text. */
static int write_journal(const char *journal, struct slice old, struct slice text,
			 struct error *err)
{
	struct draft draft;
	int ret = draft_open_private(&draft, journal, err);

	if (ret)
		return ret;
	fwrite(text.data, 1, text.size, draft.stream);
	fputc('\0', draft.stream);
	fwrite(old.data, 1, old.size, draft.stream);
	ret = draft_commit(&draft, err);
	if (ret)
		return ret;
	path_to_parent(draft.path);
	return file_sync_folder(draft.path, err);
}

/*
 * XML may end in blanks. So the file first grows by those, which is where a full disk shows, and is
 * well-formed both before and after the one write that changes its text.
 */
static int overwrite(const char *real, size_t old_size, struct slice text, struct error *err)
{
	size_t size = MAX(old_size, text.size);
	char *padded = malloc(size);
	int fd, ret;

	if (!padded)
		return error_memory(err);
	fd = open(real, O_WRONLY | O_CLOEXEC);
	if (fd < 0) {
		ret = negative_errno();
		goto out;
	}
	memset(padded, ' ', size);
	ret = file_write_at(fd, padded, size - old_size, (off_t)old_size);
	if (ret)
		goto close;
	memcpy(padded, text.data, text.size);
	ret = file_write_at(fd, padded, size, 0);
	if (!ret && (ftruncate(fd, (off_t)text.size) || fsync(fd)))
		ret = negative_errno();
close:
	close(fd);
out:
	free(padded);
	return ret ? error_code(err, ret, "cannot write %s", real) : 0;
}

static int remove_journal(const char *journal, struct error *err)
{
	return unlink(journal) ? error_errno(err, "cannot remove %s", journal) : 0;
}

int sidecar_file_rewrite(const char *path, struct slice old, struct slice text, struct error *err)
{
	char real[PATH_MAX], journal[PATH_MAX];
	struct draft draft;
	struct stat info;
	int ret;

	if (!realpath(path, real) || stat(real, &info) || access(real, W_OK))
		return error_errno(err, "cannot write %s", path);
	ret = draft_open_private(&draft, real, err);
	if (ret)
		return ret;
	if (info.st_nlink == 1 && copy_identity(fileno(draft.stream), real, &info)) {
		fwrite(text.data, 1, text.size, draft.stream);
		return draft_commit(&draft, err);
	}
	draft_abandon(&draft);

	ret = name_journal(journal, real, err);
	if (ret)
		return ret;
	ret = write_journal(journal, old, text, err);
	if (ret)
		return ret;
	ret = overwrite(real, old.size, text, err);
	if (ret)
		return ret;
	return remove_journal(journal, err);
}

static uint8_t padded_byte(struct slice text, size_t index)
{
	return index < text.size ? text.data[index] : ' ';
}

/* Whether @present can be a step on the way from @old to @text, and not somebody's later edit. */
static bool is_between(struct slice present, struct slice old, struct slice text)
{
	for (size_t i = 0; i < present.size; i++)
		if (present.data[i] != padded_byte(old, i) &&
		    present.data[i] != padded_byte(text, i))
			return false;
	return present.size >= MIN(old.size, text.size);
}

int sidecar_file_recover(const char *path, struct error *err)
{
	char real[PATH_MAX], journal[PATH_MAX], *saved = NULL, *data = NULL;
	struct slice old, text, present;
	struct stat info;
	int ret;

	if (!realpath(path, real) || name_journal(journal, real, err) || lstat(journal, &info) ||
	    info.st_uid != geteuid())
		return 0;
	ret = file_load(journal, 3 * SIDECAR_SIZE_LIMIT, &saved, &old.size, err);
	if (ret)
		goto out;
	ret = file_load(real, 2 * SIDECAR_SIZE_LIMIT, &data, &present.size, err);
	if (ret)
		goto out;
	present.data = (uint8_t *)data;
	old.data = (uint8_t *)saved;
	text = (struct slice){ .data = old.data, .size = strlen(saved) };
	if (text.size && slice_take(&old, NULL, text.size + 1) && is_between(present, old, text))
		ret = overwrite(real, present.size, text, err);
	if (!ret)
		ret = remove_journal(journal, err);
out:
	free(data);
	free(saved);
	return ret;
}
