// SPDX-License-Identifier: MIT
#include "rpc/link/io_thread.h"

#include <math.h>

#include "base/clock.h"
#include "rpc/link/frame.h"

#define HEARTBEATS_PER_LEASE 4
#define RECORD_SIZE (16 * KIB) /* the most that TLS gives at once */

struct io_state {
	struct link *link;
	struct frame_parser parser;
	struct bytes frames;
	double sent_at;
	bool is_shut_down;
	bool paused; /* the incoming queue is full */
	bool busy; /* there may be more to do without waiting */
};

static double next_heartbeat(const struct io_state *io)
{
	if (io->is_shut_down || io->link->stream.ciphertext.size)
		return INFINITY;
	return io->sent_at + io->link->credentials->lease_seconds / HEARTBEATS_PER_LEASE;
}

static int send_some(struct io_state *io, struct error *err)
{
	static const struct frame_header heartbeat = { .type = FRAME_HEARTBEAT };
	struct link *link = io->link;
	bool closing;
	int ret = 0;

	if (!tls_stream_flush(&link->stream) || io->is_shut_down)
		return 0;
	pthread_mutex_lock(&link->lock);
	swap_queue(&link->outgoing, &io->frames);
	closing = link->closing;
	pthread_mutex_unlock(&link->lock);
	pthread_cond_signal(&link->has_room);

	if (!io->frames.size && !closing && clock_seconds() >= next_heartbeat(io))
		bytes_add(&io->frames, &heartbeat, sizeof(heartbeat));
	if (io->frames.failed)
		return error_memory(err);
	if (io->frames.size) {
		ret = tls_stream_write(&link->stream, bytes_slice(&io->frames), err);
		io->sent_at = clock_seconds();
	}
	if (closing)
		tls_stream_shut_down(&link->stream);
	io->is_shut_down = closing;
	tls_stream_flush(&link->stream);
	return ret;
}

/*
 * A link that is being closed throws away what comes, so that the peer's end of TLS gets through.
 */
static int deliver(struct io_state *io, struct slice input, struct error *err)
{
	struct link *link = io->link;
	int ret;

	pthread_mutex_lock(&link->lock);
	ret = frame_parse(&io->parser, input, &link->incoming, err);
	if (link->closing)
		link->incoming.size = 0;
	io->paused = link->incoming.size >= LINK_QUEUE_SIZE;
	pthread_mutex_unlock(&link->lock);
	return ret;
}

static int receive_some(struct io_state *io, struct error *err)
{
	struct link *link = io->link;
	uint8_t record[RECORD_SIZE];
	size_t total = 0;
	int ret = 0;

	/* Silence counts only from when we listen again. */
	if (io->paused) {
		link->stream.heard_at = clock_seconds();
		ret = deliver(io, (struct slice){ 0 }, err);
	}
	while (!ret && !io->paused && total < LINK_QUEUE_SIZE) {
		ssize_t got = tls_stream_read(&link->stream, record, sizeof(record), err);

		if (got <= 0) {
			ret = (int)got;
			break;
		}
		total += got;
		ret = deliver(io, (struct slice){ .data = record, .size = got }, err);
	}
	if (total)
		pthread_cond_signal(&link->has_data);
	io->busy = total >= LINK_QUEUE_SIZE;
	return ret;
}

static int await_work(struct io_state *io, struct error *err)
{
	struct tls_stream *stream = &io->link->stream;
	double lease = io->link->credentials->lease_seconds;
	double silent_at = io->paused ? INFINITY : stream->heard_at + lease;

	if (stream->aborted)
		return error_aborted(err);
	if (clock_seconds() >= silent_at)
		return error_set(err, -ETIMEDOUT, "it has been silent for %g s", lease);
	if (!io->busy)
		tls_stream_wait(stream, !io->paused, fmin(silent_at, next_heartbeat(io)));
	return 0;
}

void *io_thread_run(void *argument)
{
	struct io_state io = { .link = argument, .sent_at = clock_seconds() };
	struct link *link = argument;
	struct error err;
	int ret;

	do {
		ret = send_some(&io, &err);
		if (!ret)
			ret = receive_some(&io, &err);
		if (!ret)
			ret = await_work(&io, &err);
	} while (!ret);

	if (ret == -EPIPE) {
		tls_stream_shut_down(&link->stream);
		tls_stream_flush(&link->stream);
		if (io.parser.header_bytes || io.parser.body_left)
			ret = error_set(&err, -ECONNRESET, "it closed the link within a frame");
	}
	link_fail(link, ret, &err);
	tls_stream_disconnect(&link->stream);
	bytes_release(&io.frames);
	return NULL;
}
