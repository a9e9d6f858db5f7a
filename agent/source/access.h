/* SPDX-License-Identifier: MIT */
/*
 * The three ways in which labelling touches a library. A command does them itself; the agent's
 * worker, which may not, has its watcher do them. Any threads may call these.
 */
#pragma once

#include "include/uapi/ndpipe.h"
#include "source/mount.h"
#include "source/walk.h"

struct access {
	/*
	 * Returns a descriptor for reading, or a negative errno. With @version, the caller means to
	 * read all of the file: it gets the tag's version, or a sequence of 0, and -ETXTBSY if it
	 * had better wait.
	 */
	int (*open)(struct access *access, const char *path, struct ndpipe_version *version);
	enum mount_state (*presence)(struct access *access, const char *path, size_t mount_length);
	int (*walk)(struct access *access, struct walk *walk, struct error *err);

	int module; /* /dev/ndpipe, or -1 */
};

extern struct access direct_access;
