/* SPDX-License-Identifier: MIT */
/*
 * One TLS connection over either kind of socket. It is for one thread at a time, but where noted.
 */
#pragma once

#include <stdatomic.h>

#include "rpc/crypto/credentials.h"
#include "rpc/net/sockets.h"

struct tls_stream {
	const struct socket_operations *sockets;
	int fd; /* or -1 */
	SSL *tls;

	struct bytes ciphertext; /* waiting for the socket, from @flushed on */
	size_t flushed;
	int read_failure, write_failure; /* of the socket */
	double heard_at; /* when a byte last came */

	/* For any thread. */
	struct waiter waiter;
	atomic_bool aborted;
	_Atomic uint64_t bytes;
};

/* After a failure too, call tls_stream_release(). */
int tls_stream_init(struct tls_stream *stream, struct error *err);
void tls_stream_release(struct tls_stream *stream);

/* After a failure it may be called again. */
int tls_stream_connect(struct tls_stream *stream, const struct socket_operations *sockets,
		       const struct endpoint *endpoint, double deadline, struct error *err);
void tls_stream_disconnect(struct tls_stream *stream);

int tls_stream_handshake(struct tls_stream *stream, const struct credentials *credentials,
			 bool calling, double deadline, struct identity *peer, struct error *err);

/* Returns how many bytes there were, which may be none, or -EPIPE once the peer has closed. */
ssize_t tls_stream_read(struct tls_stream *stream, void *data, size_t size, struct error *err);

/* These two take everything, and leave it to tls_stream_flush(). */
int tls_stream_write(struct tls_stream *stream, struct slice data, struct error *err);
void tls_stream_shut_down(struct tls_stream *stream);

/* Returns whether nothing is left to send. Once the socket has failed, nothing ever is. */
bool tls_stream_flush(struct tls_stream *stream);

/* Until it can flush, or read if @reading, or has been woken. It may return early. */
void tls_stream_wait(struct tls_stream *stream, bool reading, double deadline);

/* Flush, and wait for more to read. Fails once @deadline has passed or the stream is aborted. */
int tls_stream_await(struct tls_stream *stream, double deadline, struct error *err);

#define error_aborted(err) error_set(err, -ECANCELED, "the link was given up")
