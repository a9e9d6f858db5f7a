// SPDX-License-Identifier: MIT
#include "source/reader.h"

#include <fcntl.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/huge_pages.h"
#include "base/text.h"
#include "module/tags.h"

#define DEPTH 16
#define TRIES 3
#define LONGEST_READ (1024 * MIB)

struct reader {
	struct reader_settings settings;
	struct arena *arena;
	struct io_uring ring;
	struct reader_obstacles obstacles;
	bool started;
	int in_flight;
};

struct reader *reader_create(const struct reader_settings *settings)
{
	struct reader *reader = calloc(1, sizeof(*reader));

	if (!reader)
		return NULL;
	reader->settings = *settings;
	reader->arena = arena_create(settings->arena_size);
	if (!reader->arena) {
		free(reader);
		return NULL;
	}
	return reader;
}

void reader_destroy(struct reader *reader)
{
	if (!reader)
		return;
	if (reader->started && !reader->obstacles.io_uring)
		io_uring_queue_exit(&reader->ring);
	arena_destroy(reader->arena);
	free(reader);
}

/* An agent makes a reader for each batch of photos, and should not repeat itself. */
#define note_once(...)                             \
	do {                                       \
		static atomic_bool said;           \
                                                   \
		if (!atomic_exchange(&said, true)) \
			log_note(__VA_ARGS__);     \
	} while (0)

/* Put off until the first read, since registering touches and pins the whole arena. */
static void start_ring(struct reader *reader)
{
	struct iovec whole = { .iov_base = arena_base(reader->arena),
			       .iov_len = arena_size(reader->arena) };
	struct reader_obstacles *obstacles = &reader->obstacles;

	reader->started = true;
	obstacles->io_uring = io_uring_queue_init(DEPTH, &reader->ring, 0);
	obstacles->registration = obstacles->io_uring;
	if (!obstacles->io_uring)
		obstacles->registration = io_uring_register_buffers(&reader->ring, &whole, 1);
	if (obstacles->io_uring)
		note_once("io_uring is not available (%s): using plain reads",
			  strerrordesc_np(-obstacles->io_uring));
	else if (obstacles->registration)
		note_once("the locked-memory limit (ulimit -l) has no room for the %zu MiB arena: "
			  "reading into unregistered memory",
			  whole.iov_len / MIB);
}

static void give_up_direct(struct reader *reader, struct read_request *request)
{
	fcntl(request->fd, F_SETFL, 0);
	note_once("%s: its filesystem refuses O_DIRECT: reading through the page cache",
		  request->path);
	reader->obstacles.direct = -EINVAL;
}

static int open_file(struct reader *reader, struct read_request *request)
{
	struct file_source *files = file_source_of(reader->settings.source);
	struct stat info;

	request->fd = -1;
	request->done = 0;
	if (reader->settings.stop && *reader->settings.stop)
		return -ECANCELED;
	request->fd = files->open(files, request->path, &request->version);
	if (request->fd < 0)
		return request->fd;
	if (fstat(request->fd, &info))
		return negative_errno();
	if (!S_ISREG(info.st_mode))
		return -EINVAL;
	request->stamp = stamp_from_stat(&info);
	request->size = info.st_size;
	if (request->size > reader->settings.file_size_limit)
		return -EFBIG;
	if (fcntl(request->fd, F_SETFL, O_DIRECT))
		give_up_direct(reader, request);
	return 0;
}

static size_t room_for(const struct read_request *request)
{
	return ROUND_UP(MAX(request->size, 1), ARENA_GRAIN);
}

static bool fits_arena(const struct reader *reader, const struct read_request *request)
{
	return room_for(request) <= arena_size(reader->arena);
}

/* A file too large for the arena gets its own buffer, and holds the arena to bound the total. */
static int take_memory(struct reader *reader, struct read_request *request, bool wait)
{
	size_t size = MIN(room_for(request), arena_size(reader->arena));
	void *piece = arena_take(reader->arena, size, wait);

	if (!piece)
		return -EWOULDBLOCK;
	request->data = fits_arena(reader, request) ? piece : pages_map(room_for(request));
	if (request->data)
		return 0;
	arena_give_back(reader->arena, piece, size);
	return -ENOMEM;
}

int reader_lodge(struct reader *reader, struct read_request *request, const void *data, size_t size)
{
	int ret;

	request->size = size;
	request->done = size;
	ret = take_memory(reader, request, true);
	if (!ret)
		memcpy(request->data, data, size);
	return ret;
}

void reader_release(struct reader *reader, struct read_request *request)
{
	if (!request->data)
		return;
	if (fits_arena(reader, request)) {
		arena_give_back(reader->arena, request->data, room_for(request));
	} else {
		pages_unmap(request->data, room_for(request));
		arena_give_back(reader->arena, arena_base(reader->arena),
				arena_size(reader->arena));
	}
	request->data = NULL;
}

/* The module checks the reads that go through it, but not all do, and a file may take several. */
static bool tag_has_changed(const struct reader *reader, const struct read_request *request)
{
	struct ndpipe_version now = request->version;

	return now.sequence &&
		tags_query(file_source_of(reader->settings.source)->module, &now) >= 0 &&
		now.sequence != request->version.sequence;
}

/* Account for one read's result. Returns whether there is more to read. */
static bool advance(struct reader *reader, struct read_request *request, ssize_t result)
{
	struct stamp now;
	struct stat info;

	if (request->through_module.length) {
		request->through_module.length = 0;
		result = result < 0 ? result : request->through_module.result;
		if (result == -ESTALE) {
			struct ndpipe_version tag = request->version;

			request->evicted =
				tags_query(file_source_of(reader->settings.source)->module, &tag) <
				0;
			request->status = -EINPROGRESS;
			return false;
		}
	}
	if (result == -EINVAL && (fcntl(request->fd, F_GETFL) & O_DIRECT)) {
		give_up_direct(reader, request);
		return true;
	}
	if (result == -EINTR || result == -EAGAIN)
		return true;
	request->done += MAX(result, 0);
	if (result > 0 && request->done < request->size)
		return true;

	if (result < 0 || fstat(request->fd, &info)) {
		request->status = result < 0 ? (int)result : negative_errno();
		return false;
	}
	now = stamp_from_stat(&info);
	if (request->done != request->size || !stamp_equal(&now, &request->stamp) ||
	    tag_has_changed(reader, request))
		request->status = -EINPROGRESS;
	return false;
}

static void prepare_read(const struct reader *reader, struct read_request *request,
			 struct io_uring_sqe *sqe, size_t size)
{
	uint8_t *to = request->data + request->done;

	if (reader->obstacles.registration || !fits_arena(reader, request)) {
		io_uring_prep_read(sqe, request->fd, to, size, request->done);
	} else if (request->version.sequence && !request->evicted && !request->done &&
		   !reader->obstacles.direct) {
		/* A batch is read in turn, so one photo a command keeps more of them in flight. */
		request->through_module = (struct ndpipe_read){ .fd = request->fd,
								.length = size,
								.address = (uintptr_t)to };
		tags_prepare_reads(sqe, file_source_of(reader->settings.source)->module,
				   &request->through_module, 1);
	} else {
		io_uring_prep_read_fixed(sqe, request->fd, to, size, request->done, 0);
	}
}

/* Returns whether a read is now in flight; if not, the request has been read or has failed. */
static bool read_more(struct reader *reader, struct read_request *request)
{
	ssize_t result;

	do {
		size_t size = MIN(room_for(request) - request->done, LONGEST_READ);
		uint8_t *to = request->data + request->done;
		struct io_uring_sqe *sqe =
			reader->obstacles.io_uring ? NULL : io_uring_get_sqe(&reader->ring);

		if (sqe) {
			prepare_read(reader, request, sqe, size);
			io_uring_sqe_set_data(sqe, request);
			reader->in_flight++;
			return true;
		}
		result = pread(request->fd, to, size, (off_t)request->done);
	} while (advance(reader, request, result < 0 ? -errno : result));
	return false;
}

/* Wait for a read, and return its request if that needs no further one. */
static struct read_request *reap(struct reader *reader)
{
	struct read_request *request;
	struct io_uring_cqe *cqe;
	int result;

	/* Entering the kernel fails only for passing reasons, and the caller comes back. */
	io_uring_submit_and_wait(&reader->ring, 1);
	if (io_uring_peek_cqe(&reader->ring, &cqe) || !cqe)
		return NULL;
	request = io_uring_cqe_get_data(cqe);
	result = cqe->res;
	io_uring_cqe_seen(&reader->ring, cqe);
	reader->in_flight--;
	return advance(reader, request, result) && read_more(reader, request) ? NULL : request;
}

/* Close the file. Returns whether it changed under us and deserves another try. */
static bool conclude(struct reader *reader, struct read_request *request)
{
	if (request->fd >= 0)
		close(request->fd);
	if (request->status)
		reader_release(reader, request);
	return request->status == -EINPROGRESS && ++request->tries < TRIES;
}

void reader_read(struct reader *reader, struct read_request *request)
{
	if (!reader->started)
		start_ring(reader);
	do {
		request->status = open_file(reader, request);
		if (!request->status)
			request->status = take_memory(reader, request, true);
		if (!request->status && read_more(reader, request))
			while (!reap(reader))
				continue;
	} while (conclude(reader, request));
}

/* Requests that have been taken from the queue and are not in flight. */
struct backlog {
	struct read_request *retries[DEPTH + 1];
	int retry_count;
	struct read_request *opened; /* waits for memory */
};

static void pass_on(struct reader *reader, struct backlog *backlog, struct read_request *request,
		    struct queue *finished)
{
	if (conclude(reader, request))
		backlog->retries[backlog->retry_count++] = request;
	else
		queue_push(finished, request);
}

/* Reads in flight hold memory that only reaping can free, so nothing may block while any are. */
static bool launch_next(struct reader *reader, struct backlog *backlog, struct queue *requests,
			struct queue *finished)
{
	struct read_request *request = backlog->opened;
	bool wait = !reader->in_flight;

	if (!request) {
		if (backlog->retry_count)
			request = backlog->retries[--backlog->retry_count];
		else
			request = wait ? queue_pop(requests) : queue_pop_until(requests, 0);
		if (!request)
			return false;
		if (!reader->started)
			start_ring(reader);
		request->status = open_file(reader, request);
	}
	backlog->opened = NULL;
	if (!request->status) {
		int ret = take_memory(reader, request, wait);

		if (ret == -EWOULDBLOCK) {
			backlog->opened = request;
			return false;
		}
		request->status = ret;
	}
	if (request->status || !read_more(reader, request))
		pass_on(reader, backlog, request, finished);
	return true;
}

void reader_run(struct reader *reader, struct queue *requests, struct queue *finished)
{
	struct backlog backlog = { 0 };

	for (;;) {
		struct read_request *request;

		if (reader->in_flight < DEPTH && launch_next(reader, &backlog, requests, finished))
			continue;
		if (!reader->in_flight)
			return;
		request = reap(reader);
		if (request)
			pass_on(reader, &backlog, request, finished);
	}
}

void reader_explain(const struct reader *reader, const struct read_request *request,
		    struct error *err)
{
	size_t limit = reader->settings.file_size_limit, unit = limit % MIB ? 1 : MIB;

	if (request->status == -EFBIG)
		error_format(err, "%s %s is over the limit of %s %s (see --max-file-size)",
			     text_number(DIV_ROUND_UP(request->size, unit)),
			     unit == MIB ? "MiB" : "bytes", text_number(limit / unit),
			     unit == MIB ? "MiB" : "bytes");
	else if (request->status == -EXDEV)
		error_format(err, "it is a link that leads out of the agent's libraries");
	else if (request->status == -ETXTBSY)
		error_format(err, "the file is still being written");
	else if (request->status == -EINPROGRESS)
		error_format(err, "the file kept changing while it was read");
	else
		error_format_code(err, request->status, "cannot read the file");
}

struct reader_obstacles reader_obstacles(const struct reader *reader)
{
	return reader->obstacles;
}

const struct arena *reader_arena(const struct reader *reader)
{
	return reader->arena;
}
