/* SPDX-License-Identifier: MIT */
/*
 * Reads whole files into the arena: with io_uring, O_DIRECT and a registered buffer, so that the
 * bytes arrive by DMA and the server's page cache is left alone. Where any of the three is not
 * allowed it does without, and logs that once. A tagged file is read through the module, which
 * notices writes that the file's times do not show.
 */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/photo.h"
#include "base/queue.h"
#include "source/arena.h"
#include "source/file/file_source.h"

#define DEFAULT_FILE_SIZE_LIMIT (512 * MIB)

/* The reader's from reader_run()'s taking it until it is passed on. */
struct read_request {
	const char *path;

	int status; /* see reader_explain() */
	bool evicted; /* a full table dropped its tag during a read, and might on every try */
	uint8_t *data; /* until reader_release() */
	size_t size;
	struct stamp stamp; /* of the file that @data is a copy of */
	struct ndpipe_version version; /* likewise; its sequence is 0 if the file has no tag */

	int fd, tries;
	struct ndpipe_read through_module; /* if its length is not zero, this read is in flight */
	size_t done;
};

struct reader_settings {
	struct source *source;
	size_t arena_size, file_size_limit;
	const atomic_bool *stop; /* once set, requests fail with -ECANCELED; may be NULL */
};

/* The fast paths, and for each the negative errno that ruled it out, or zero. */
struct reader_obstacles {
	int io_uring, registration, direct;
};

struct reader;

struct reader *reader_create(const struct reader_settings *settings);
void reader_destroy(struct reader *reader);

/* Serve @requests, passing each on to @finished, until it is closed. For one thread. */
void reader_run(struct reader *reader, struct queue *requests, struct queue *finished);

/* Serve one request, on the calling thread. */
void reader_read(struct reader *reader, struct read_request *request);

/*
 * Have a request hold bytes from elsewhere as if they had been read, waiting for room. Any thread
 * may.
 */
int reader_lodge(struct reader *reader, struct read_request *request, const void *data,
		 size_t size);

/* Give back a request's memory. Any thread may, and more than once. */
void reader_release(struct reader *reader, struct read_request *request);

/* Say why a request failed, without naming its path. */
void reader_explain(const struct reader *reader, const struct read_request *request,
		    struct error *err);

/* For registering with another device too. */
const struct arena *reader_arena(const struct reader *reader);

struct reader_obstacles reader_obstacles(const struct reader *reader);
