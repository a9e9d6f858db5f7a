/* SPDX-License-Identifier: MIT */
/* Temporary folders and files for tests and fuzzers. These abort if they fail. */
#pragma once

#include "base/path.h"

void scratch_folder(char folder[PATH_MAX]);
void scratch_remove(const char *folder);

/* Write @name in @folder, making any folders in its name, and leave its path in @path. */
void scratch_write(char path[PATH_MAX], const char *folder, const char *name, const void *data,
		   size_t size);

/* A file in memory, open for reading. */
int scratch_memory_file(const void *data, size_t size);

#define require(condition) ((condition) ? (void)0 : scratch_abort(#condition, __FILE__, __LINE__))
_Noreturn void scratch_abort(const char *condition, const char *file, int line);
