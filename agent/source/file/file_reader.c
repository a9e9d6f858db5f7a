// SPDX-License-Identifier: MIT
/*
 * Reads files with io_uring, O_DIRECT and a registered buffer, so that the bytes arrive by DMA and
 * the server's page cache is left alone. Where any of the three is not allowed it does without, and
 * logs that once. A tagged file is read through the module, which notices writes that the file's
 * times do not show.
 */
#include <fcntl.h>
#include <liburing.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "module/tags.h"
#include "source/file/file_source.h"
#include "source/reader.h"

#define DEPTH 16
#define TRIES 3
#define LONGEST_READ (1024 * MIB)

/* A request that has been taken from the queue. */
struct file_read {
	struct read_request *request; /* NULL if this place is free */
	int fd, tries;
	bool evicted; /* a full table dropped its tag during a read, and might on every try */
	struct ndpipe_read through_module; /* if its length is not zero, this read is in flight */
};

struct file_reader {
	struct reader *reader;
	struct file_source *files;
	struct reader_obstacles *obstacles;
	struct queue *requests, *finished;
	struct io_uring ring;
	bool started;

	/* A new request is taken only when none waits, so there are never more than DEPTH. */
	struct file_read reads[DEPTH], *retries[DEPTH];
	struct file_read *opened; /* it waits for memory */
	int in_flight, retry_count;
};

/* An agent makes a reader for each batch of photos, and should not repeat itself. */
#define note_once(...)                             \
	do {                                       \
		static atomic_bool said;           \
                                                   \
		if (!atomic_exchange(&said, true)) \
			log_note(__VA_ARGS__);     \
	} while (0)

/* Put off until the first read, since registering touches and pins the whole arena. */
static void start_ring(struct file_reader *self)
{
	struct iovec whole = { .iov_base = arena_base(self->reader->arena),
			       .iov_len = arena_size(self->reader->arena) };
	struct reader_obstacles *obstacles = self->obstacles;

	self->started = true;
	obstacles->io_uring = obstacles->registration = io_uring_queue_init(DEPTH, &self->ring, 0);
	if (obstacles->io_uring) {
		note_once("io_uring is not available (%s): using plain reads",
			  strerrordesc_np(-obstacles->io_uring));
		return;
	}
	obstacles->registration = io_uring_register_buffers(&self->ring, &whole, 1);
	if (obstacles->registration)
		note_once("the locked-memory limit (ulimit -l) has no room for the %zu MiB arena: "
			  "reading into unregistered memory",
			  whole.iov_len / MIB);
}

static void give_up_direct(struct file_reader *self, const struct file_read *read)
{
	fcntl(read->fd, F_SETFL, 0);
	note_once("%s: its filesystem refuses O_DIRECT: reading through the page cache",
		  read->request->path);
	self->obstacles->direct = -EINVAL;
}

static int open_file(struct file_reader *self, struct file_read *read)
{
	const struct reader_settings *settings = &self->reader->settings;
	struct read_request *request = read->request;
	struct stat info;

	read->fd = -1;
	request->done = 0;
	if (settings->stop && *settings->stop)
		return -ECANCELED;
	read->fd = self->files->open(self->files, request->path, &request->version);
	if (read->fd < 0)
		return read->fd;
	if (fstat(read->fd, &info))
		return negative_errno();
	if (!S_ISREG(info.st_mode))
		return -EINVAL;
	request->stamp = stamp_from_stat(&info);
	request->size = info.st_size;
	if (request->size > settings->file_size_limit)
		return -EFBIG;
	if (fcntl(read->fd, F_SETFL, O_DIRECT))
		give_up_direct(self, read);
	return 0;
}

/* Account for one read's result. Returns whether there is more to read. */
static bool advance(struct file_reader *self, struct file_read *read, ssize_t result)
{
	struct read_request *request = read->request;
	struct ndpipe_version tag = request->version;
	struct stamp now;
	struct stat info;

	if (read->through_module.length) {
		read->through_module.length = 0;
		result = result < 0 ? result : read->through_module.result;
		if (result == -ESTALE) {
			read->evicted = tags_query(self->files->module, &tag) < 0;
			request->status = -EINPROGRESS;
			return false;
		}
	}
	if (result == -EINVAL && (fcntl(read->fd, F_GETFL) & O_DIRECT)) {
		give_up_direct(self, read);
		return true;
	}
	if (result == -EINTR || result == -EAGAIN)
		return true;
	request->done += MAX(result, 0);
	if (result > 0 && request->done < request->size)
		return true;

	if (result < 0 || fstat(read->fd, &info)) {
		request->status = result < 0 ? (int)result : negative_errno();
		return false;
	}
	/*
	 * The module checks reads that go through it, but not all do, and a file may take several.
	 */
	now = stamp_from_stat(&info);
	if (request->done != request->size || !stamp_equal(&now, &request->stamp) ||
	    (tag.sequence && tags_query(self->files->module, &tag) >= 0 &&
	     tag.sequence != request->version.sequence))
		request->status = -EINPROGRESS;
	return false;
}

/* Returns whether a read is now in flight; if not, the request has been read or has failed. */
static bool read_more(struct file_reader *self, struct file_read *read)
{
	struct io_uring_sqe *sqe = self->obstacles->io_uring ? NULL : io_uring_get_sqe(&self->ring);
	const struct read_request *request = read->request;
	uint8_t *to;
	size_t size;

	for (;;) {
		ssize_t result;

		size = MIN(read_request_room(request) - request->done, LONGEST_READ);
		to = request->data + request->done;
		if (sqe)
			break;
		result = pread(read->fd, to, size, (off_t)request->done);
		if (!advance(self, read, result < 0 ? -errno : result))
			return false;
	}
	if (self->obstacles->registration || !arena_holds(self->reader->arena, to)) {
		io_uring_prep_read(sqe, read->fd, to, size, request->done);
	} else if (request->version.sequence && !read->evicted && !request->done &&
		   !self->obstacles->direct) {
		/* A batch is read in turn, so one photo a command keeps more of them in flight. */
		read->through_module = (struct ndpipe_read){ .fd = read->fd,
							     .length = size,
							     .address = (uintptr_t)to };
		tags_prepare_reads(sqe, self->files->module, &read->through_module, 1);
	} else {
		io_uring_prep_read_fixed(sqe, read->fd, to, size, request->done, 0);
	}
	io_uring_sqe_set_data(sqe, read);
	self->in_flight++;
	return true;
}

/* Close the file, and pass the request on, unless the file changed and deserves another try. */
static void finish(struct file_reader *self, struct file_read *read)
{
	struct read_request *request = read->request;

	if (read->fd >= 0)
		close(read->fd);
	if (request->status)
		reader_release(self->reader, request);
	if (request->status == -EINPROGRESS && ++read->tries < TRIES) {
		self->retries[self->retry_count++] = read;
		return;
	}
	read->request = NULL;
	queue_push(self->finished, request);
}

/* The next file, opened or with its error; or NULL if there is none, or none yet. */
static struct file_read *open_next(struct file_reader *self, bool wait)
{
	struct file_read *read = self->reads;

	if (self->retry_count) {
		read = self->retries[--self->retry_count];
	} else {
		while (read->request)
			read++;
		*read = (struct file_read){ .request = wait ? queue_pop(self->requests) :
							      queue_pop_until(self->requests, 0) };
		if (!read->request)
			return NULL;
	}
	if (!self->started)
		start_ring(self);
	read->request->status = open_file(self, read);
	return read;
}

/* Reads in flight hold memory that only their completion frees, so nothing may block meanwhile. */
static bool launch_next(struct file_reader *self)
{
	bool wait = !self->in_flight;
	struct file_read *read = self->opened ?: open_next(self, wait);

	self->opened = NULL;
	if (!read)
		return false;
	if (!read->request->status) {
		int ret = reader_take_memory(self->reader, read->request, wait);

		if (ret == -EWOULDBLOCK) {
			self->opened = read;
			return false;
		}
		read->request->status = ret;
	}
	if (read->request->status || !read_more(self, read))
		finish(self, read);
	return true;
}

void file_source_read_many(struct reader *reader, struct queue *requests, struct queue *finished)
{
	struct file_reader self = {
		.reader = reader,
		.files = file_source_of(reader->settings.source),
		.obstacles = &reader->obstacles,
		.requests = requests,
		.finished = finished,
	};

	for (;;) {
		struct io_uring_cqe *cqe;
		struct file_read *read;
		int result;

		if (self.in_flight < DEPTH && launch_next(&self))
			continue;
		if (!self.in_flight)
			break;
		/*
		 * Entering the kernel fails only for passing reasons, so it is simply tried again.
		 */
		io_uring_submit_and_wait(&self.ring, 1);
		if (io_uring_peek_cqe(&self.ring, &cqe) || !cqe)
			continue;
		read = io_uring_cqe_get_data(cqe);
		result = cqe->res;
		io_uring_cqe_seen(&self.ring, cqe);
		self.in_flight--;
		if (!advance(&self, read, result) || !read_more(&self, read))
			finish(&self, read);
	}
	if (self.started && !reader->obstacles.io_uring)
		io_uring_queue_exit(&self.ring);
}

void file_source_acknowledge(struct source *source, const struct read_request *request)
{
	if (request->version.sequence)
		tags_acknowledge(file_source_of(source)->module, &request->version);
}
