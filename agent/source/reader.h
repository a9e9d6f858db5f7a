/* SPDX-License-Identifier: MIT */
/*
 * Reads many whole objects into the arena, by whatever way is quickest for their source. The arena
 * bounds how much has been read and not yet used.
 */
#pragma once

#include <stdatomic.h>

#include "base/queue.h"
#include "include/uapi/ndpipe.h"
#include "source/arena.h"
#include "source/source.h"

#define DEFAULT_FILE_SIZE_LIMIT (512 * MIB)

/* The reader's from reader_run()'s taking it until it is passed on. */
struct read_request {
	const char *path;

	int status; /* see reader_explain() */
	uint8_t *data; /* until reader_release() */
	size_t size, done; /* of the object, and how much of that has been read */
	struct stamp stamp; /* of the object that @data is a copy of */
	struct ndpipe_version version; /* likewise; its sequence is 0 if it has no tag */
};

struct reader_settings {
	struct source *source;
	size_t arena_size, file_size_limit;
	const atomic_bool *stop; /* once set, requests fail with -ECANCELED; may be NULL */
};

/* The fast paths for files, and for each the negative errno that ruled it out, or zero. */
struct reader_obstacles {
	int io_uring, registration, direct;
};

struct reader {
	struct reader_settings settings;
	struct arena *arena; /* it may be registered with another device too */
	struct reader_obstacles obstacles;
};

/* NULL for want of memory. */
struct reader *reader_create(const struct reader_settings *settings);
void reader_destroy(struct reader *reader);

/* Serve @requests, passing each on to @finished, until it is closed. For one thread. */
static inline void reader_run(struct reader *reader, struct queue *requests, struct queue *finished)
{
	reader->settings.source->operations->read_many(reader, requests, finished);
}

/* Serve one request, on the calling thread. */
void reader_read(struct reader *reader, struct read_request *request);

/* The room at a request's @data, which suits O_DIRECT. */
static inline size_t read_request_room(const struct read_request *request)
{
	return ROUND_UP(MAX(request->size, 1), ARENA_GRAIN);
}

/* Give a request, whose size is set, its @data. Without @wait, it may fail with -EWOULDBLOCK. */
int reader_take_memory(struct reader *reader, struct read_request *request, bool wait);

/* Fill a request with bytes from elsewhere, as if they had been read. Any thread may. */
int reader_supply(struct reader *reader, struct read_request *request, const void *data,
		  size_t size);

/* Give back a request's memory. Any thread may, and more than once. */
void reader_release(struct reader *reader, struct read_request *request);

/* Say why a request failed, without naming its path. */
void reader_explain(const struct reader *reader, const struct read_request *request,
		    struct error *err);
