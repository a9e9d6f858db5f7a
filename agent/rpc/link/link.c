// SPDX-License-Identifier: MIT
#include "rpc/link/link.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "rpc/link/frame.h"
#include "rpc/link/io_thread.h"

/* A host without RDMA never answers it, so "auto" waits for only this part of a lease. */
#define RDMA_PATIENCE 0.2

int link_create(struct link **link, const struct credentials *credentials, struct error *err)
{
	struct link *new = calloc(1, sizeof(*new));
	int ret;

	*link = NULL;
	if (!new)
		return error_memory(err);
	new->credentials = credentials;
	pthread_mutex_init(&new->lock, NULL);
	pthread_mutex_init(&new->sending, NULL);
	pthread_cond_init(&new->has_room, NULL);
	pthread_cond_init(&new->has_data, NULL);
	ret = tls_stream_init(&new->stream, err);
	if (ret)
		link_close(new);
	else
		*link = new;
	return ret;
}

static int exchange_hellos(struct tls_stream *stream, double deadline, struct error *err)
{
	int ret = tls_stream_write(
		stream, (struct slice){ .data = (void *)&our_hello, .size = sizeof(our_hello) },
		err);
	struct hello theirs;

	tls_stream_flush(stream);
	for (size_t done = 0; !ret && done < sizeof(theirs);) {
		ssize_t got =
			tls_stream_read(stream, (char *)&theirs + done, sizeof(theirs) - done, err);

		if (got > 0)
			done += got;
		else if (got)
			ret = (int)got;
		else
			ret = tls_stream_await(stream, deadline, err);
	}
	if (ret)
		return ret;
	return hello_check(&theirs, err);
}

int link_start(struct link *link, const char *callee, struct error *err)
{
	double deadline = clock_seconds() + link->credentials->lease_seconds;
	int ret;

	ret = tls_stream_handshake(&link->stream, link->credentials, callee, deadline, &link->peer,
				   err);
	if (ret)
		return ret;
	if (callee && strcmp(callee, link->peer.name) != 0)
		return error_set(err, -EKEYREJECTED, "the host at its address is %s",
				 link->peer.name);
	ret = exchange_hellos(&link->stream, deadline, err);
	if (ret)
		return ret;
	return thread_start(&link->io_thread, "link", io_thread_run, link, err);
}

static int connect_stream(struct tls_stream *stream, const struct endpoint *endpoint, double lease,
			  struct error *err)
{
	bool insist = endpoint->transport == TRANSPORT_RDMA;

	if (endpoint->transport != TRANSPORT_TCP) {
		double deadline = clock_seconds() + lease * (insist ? 1 : RDMA_PATIENCE);
		int ret = sockets_check_rdma(err);

		if (ret)
			error_prefix(err, "cannot connect over RDMA");
		else
			ret = tls_stream_connect(stream, &rdma_sockets, endpoint, deadline, err);
		if (!ret || insist)
			return ret;
	}
	return tls_stream_connect(stream, &tcp_sockets, endpoint, clock_seconds() + lease, err);
}

int link_dial(struct link **link, const struct credentials *credentials, const char *name,
	      const struct endpoint *endpoint, struct error *err)
{
	int ret = link_create(link, credentials, err);

	if (!ret)
		ret = connect_stream(&(*link)->stream, endpoint, credentials->lease_seconds, err);
	if (!ret)
		ret = link_start(*link, name, err);
	if (ret) {
		link_close(*link);
		*link = NULL;
	}
	return ret;
}

/*
 * Closing a socket with heartbeats still unread would reset it, so we await the peer's end of TLS.
 */
void link_finish(struct link *link)
{
	pthread_mutex_lock(&link->lock);
	link->closing = true;
	pthread_mutex_unlock(&link->lock);
	waiter_wake(&link->stream.waiter);
	thread_join(&link->io_thread);
}

void link_close(struct link *link)
{
	if (!link)
		return;
	link_finish(link);
	tls_stream_release(&link->stream);
	bytes_release(&link->outgoing);
	bytes_release(&link->incoming);
	bytes_release(&link->taken);
	pthread_cond_destroy(&link->has_data);
	pthread_cond_destroy(&link->has_room);
	pthread_mutex_destroy(&link->sending);
	pthread_mutex_destroy(&link->lock);
	free(link);
}

void link_fail(struct link *link, int code, const struct error *cause)
{
	pthread_mutex_lock(&link->lock);
	if (!link->failure) {
		link->failure = code;
		link->cause = *cause;
	}
	pthread_cond_broadcast(&link->has_room);
	pthread_cond_broadcast(&link->has_data);
	pthread_mutex_unlock(&link->lock);
}

void link_give_up(struct link *link, int code, const struct error *cause)
{
	link_fail(link, code, cause);
	link->stream.aborted = true;
	waiter_wake(&link->stream.waiter);
}

void link_abort(struct link *link)
{
	struct error cause;

	link_give_up(link, error_aborted(&cause), &cause);
}

double link_waited(const struct link *link)
{
	double since = link->waiting_since;

	return since ? clock_seconds() - since : 0;
}

/* With the lock held. */
static void await_peer(struct link *link, pthread_cond_t *condition, double since)
{
	link->waiting_since = since;
	pthread_cond_wait(condition, &link->lock);
	link->waiting_since = 0;
}

const struct identity *link_peer(const struct link *link)
{
	return &link->peer;
}

enum transport link_transport(const struct link *link)
{
	return link->stream.sockets->transport;
}

uint64_t link_bytes(const struct link *link)
{
	return link->stream.bytes;
}

/* With the lock held. */
static int report_failure(const struct link *link, struct error *err)
{
	if (link->failure)
		*err = link->cause;
	return link->failure;
}

/* Queue a frame with the next @size bytes of @parts. */
static int send_frame(struct link *link, struct slice *parts, size_t size, struct error *err)
{
	struct frame_header header = { .type = FRAME_DATA, .size = size };
	uint8_t *frame;
	int ret;

	pthread_mutex_lock(&link->lock);
	for (double since = clock_seconds();
	     !link->failure && link->outgoing.size >= LINK_QUEUE_SIZE;)
		await_peer(link, &link->has_room, since);
	ret = report_failure(link, err);
	frame = ret ? NULL : bytes_extend(&link->outgoing, sizeof(header) + size);
	if (frame)
		frame = mempcpy(frame, &header, sizeof(header));
	for (; frame && size; parts++) {
		size_t count = MIN(size, parts->size);

		slice_take(parts, frame, count);
		frame += count;
		size -= count;
	}
	pthread_mutex_unlock(&link->lock);
	waiter_wake(&link->stream.waiter);
	return frame || ret ? ret : error_memory(err);
}

int link_send(struct link *link, const char *kind, struct slice data, struct error *err)
{
	struct message_header header = { .kind_size = strlen(kind), .data_size = data.size };
	struct slice parts[] = {
		{ .data = (const void *)&header, .size = sizeof(header) },
		{ .data = (const void *)kind, .size = header.kind_size },
		data,
	};
	size_t left = sizeof(header) + header.kind_size + data.size;
	int ret = 0;

	pthread_mutex_lock(&link->sending);
	for (; !ret && left; left -= MIN(left, LINK_QUEUE_SIZE))
		ret = send_frame(link, parts, MIN(left, LINK_QUEUE_SIZE), err);
	pthread_mutex_unlock(&link->sending);
	return ret;
}

/* What came before the peer failed is still handed over, but not after we gave up ourselves. */
static int take_incoming(struct link *link, struct error *err)
{
	bool was_full;
	int ret = 0;

	if (link->unread.size && !link->stream.aborted)
		return 0;
	pthread_mutex_lock(&link->lock);
	for (double since = clock_seconds(); !link->failure && !link->incoming.size;)
		await_peer(link, &link->has_data, since);
	if (!link->incoming.size || link->stream.aborted)
		ret = report_failure(link, err);
	was_full = link->incoming.size >= LINK_QUEUE_SIZE;
	swap_queue(&link->incoming, &link->taken);
	pthread_mutex_unlock(&link->lock);
	link->unread = bytes_slice(&link->taken);
	if (was_full)
		waiter_wake(&link->stream.waiter);
	return ret;
}

int link_receive(struct link *link, struct message *message, size_t most, struct error *err)
{
	struct message_parser parser = { 0 };
	int ret;

	*message = (struct message){ 0 };
	while (!(ret = take_incoming(link, err))) {
		ret = message_parse(&parser, &link->unread, most, message, err);
		if (ret < 0)
			link_give_up(link, ret, err);
		if (ret)
			break;
	}
	if (ret == -EPIPE && parser.header_bytes)
		return error_set(err, -ECONNRESET, "it closed the link within a message");
	return MIN(ret, 0);
}
