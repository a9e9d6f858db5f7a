/* SPDX-License-Identifier: MIT */
/* Telling a photo that was deleted from one whose disk or share is not there just now. */
#pragma once

#include "source/source.h"

bool mount_is_root(const char *path);

/* The length of the start of @path that names the root of its mount; 0 for "/". */
size_t mount_prefix_length(const char *path);

/* @mount_length is what mount_prefix_length() gave while the file was there. */
enum object_presence mount_check_presence(const char *path, size_t mount_length);
