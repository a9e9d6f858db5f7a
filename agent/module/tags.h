/* SPDX-License-Identifier: MIT */
/*
 * /dev/ndpipe: tags, and reading through the module. @module is its descriptor, which any threads
 * may share. Functions return a negative errno and no message, since tags are only hints.
 */
#pragma once

#include "base/macros.h"
#include "include/uapi/ndpipe.h"

struct io_uring_sqe;

/* The open file's identity, with no sequence. Fails where the filesystem has no generations. */
int tags_identify(int fd, struct ndpipe_version *version);

/* Flush the file, and tag the extents that it has. */
int tags_register(int module, int fd, enum ndpipe_format format);

/* Set @version's sequence. Returns 1 if the tag is stale, 0 if not, or -ENOENT for none. */
int tags_query(int module, struct ndpipe_version *version);

/* This version has been dealt with: unless there is a newer one, the tag is no longer stale. */
void tags_acknowledge(int module, const struct ndpipe_version *version);

int tags_visit_stale(int module, uint32_t device,
		     void (*visit)(void *context, const struct ndpipe_version *version),
		     void *context);

/* Make @sqe read a batch into registered buffer 0. @reads must last until it completes. */
void tags_prepare_reads(struct io_uring_sqe *sqe, int module, struct ndpipe_read *reads,
			uint32_t count);

/* Returns how many of them the module has. */
int tags_read_counters(int module, uint64_t values[__NDPIPE_COUNT_END]);
