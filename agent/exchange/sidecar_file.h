/* SPDX-License-Identifier: MIT */
/*
 * Writing a sidecar so that it stays the file that it was: the same links, owner, mode, ACL and
 * extended attributes. A new one is open to those who may read its photo. For one thread.
 */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#define SIDECAR_SIZE_LIMIT (64 * MIB)

/* Make @path, with the owner and permissions of @photo. */
int sidecar_file_create(const char *path, const char *photo, struct slice text, struct error *err);

/*
 * Replace the @old text of @path. Where a new file could not take its place in every respect, it is
 * overwritten under a journal.
 */
int sidecar_file_rewrite(const char *path, struct slice old, struct slice text, struct error *err);

/* Finish an overwriting that was cut short, if there is one. Call it before reading @path. */
int sidecar_file_recover(const char *path, struct error *err);

/*
 * Whether somebody may be able to read @path but not @photo, going by their owners, modes and ACLs
 * and the folders that lead only to @photo. It is also true if that cannot be told.
 */
bool sidecar_file_has_more_readers(const char *path, const char *photo);

/* If more people may read @path than @photo, give it the photo's owner and permissions. */
int sidecar_file_restrict(const char *path, const char *photo, struct error *err);
