/* SPDX-License-Identifier: MIT */
/* File names. Buffers hold PATH_MAX bytes, and a longer name is an error, never cut short. */
#pragma once

#include <limits.h>

#include "base/error.h"

int path_format(char path[PATH_MAX], struct error *err, const char *format, ...) PRINTF_LIKE(3);

/* Make @given absolute as the user reached it: links stay, and "." and ".." go. */
int path_absolute(char path[PATH_MAX], const char *given, struct error *err);

/* Cut the last component off an absolute path. Returns false for "/", which has none. */
bool path_to_parent(char *path);

/* Whether @path is @folder or lies below it, going by the names alone. */
bool path_within(const char *path, const char *folder);

const char *path_name(const char *path);

/* What follows the last dot of the name, or "". */
const char *path_extension(const char *path);

/* The folder in the environment's @variable, or else @fallback in the home folder. */
int path_from_environment(char path[PATH_MAX], const char *variable, const char *fallback,
			  struct error *err);

/* One of our own files, found from the running program, so that a tree can be moved as a whole. */
int path_installed(char path[PATH_MAX], const char *name, struct error *err);
