// SPDX-License-Identifier: MIT
#include "base/path.h"

#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int path_format(char path[PATH_MAX], struct error *err, const char *format, ...)
{
	va_list args;
	int length;

	va_start(args, format);
	length = vsnprintf(path, PATH_MAX, format, args);
	va_end(args);
	if (length < 0 || length >= PATH_MAX)
		return error_code(err, -ENAMETOOLONG, "%.200s...", path);
	return 0;
}

bool path_to_parent(char *path)
{
	char *slash = strrchr(path, '/');

	if (!slash || !strcmp(path, "/"))
		return false;
	slash[slash == path] = '\0';
	return true;
}

/* After a link, ".." is the parent of the link's target. */
static void climb(char path[PATH_MAX])
{
	char target[PATH_MAX];
	struct stat info;

	if (!lstat(path, &info) && S_ISLNK(info.st_mode) && realpath(path, target))
		memcpy(path, target, strlen(target) + 1);
	path_to_parent(path);
}

int path_absolute(char path[PATH_MAX], const char *given, struct error *err)
{
	char whole[PATH_MAX], *current = NULL, *rest;
	int ret;

	if (!*given)
		return error_set(err, -ENOENT, "a path is empty");
	if (*given != '/') {
		current = get_current_dir_name();
		if (!current)
			return error_errno(err, "cannot find the current folder");
	}
	ret = path_format(whole, err, "%s/%s", current ?: "", given);
	free(current);
	if (ret)
		return ret;

	memcpy(path, "/", 2);
	for (char *name = strtok_r(whole, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
		size_t length = path[1] ? strlen(path) : 0;

		if (!strcmp(name, ".."))
			climb(path);
		else if (strcmp(name, ".") != 0 &&
			 (size_t)snprintf(path + length, PATH_MAX - length, "/%s", name) >=
				 PATH_MAX - length)
			return error_code(err, -ENAMETOOLONG, "%s", given);
	}
	return 0;
}

bool path_within(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	return !strncmp(path, folder, length) &&
		(length == 1 || !path[length] || path[length] == '/');
}

const char *path_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

const char *path_extension(const char *path)
{
	const char *dot = strrchr(path_name(path), '.');

	return dot ? dot + 1 : "";
}

int path_from_environment(char path[PATH_MAX], const char *variable, const char *fallback,
			  struct error *err)
{
	const char *value = getenv(variable), *home = getenv("HOME");

	if (value && *value)
		return path_format(path, err, "%s", value);
	if (!home || !*home) {
		const struct passwd *user = getpwuid(getuid());

		if (!user)
			return error_set(err, -ENOENT, "there is no home folder: set %s", variable);
		home = user->pw_dir;
	}
	return path_format(path, err, "%s/%s", home, fallback);
}

int path_installed(char path[PATH_MAX], const char *name, struct error *err)
{
	char prefix[PATH_MAX] = "";

	if (readlink("/proc/self/exe", prefix, sizeof(prefix) - 1) < 0)
		return error_errno(err, "cannot find %s: /proc/self/exe", name);
	path_to_parent(prefix);
	path_to_parent(prefix);
	return path_format(path, err, "%s/libexec/ndpipe/%s", prefix, name);
}
