/* SPDX-License-Identifier: MIT */
/*
 * One TLS connection over either kind of socket. It is for one thread at a time, but where noted.
 */
#pragma once

#include <stdatomic.h>

#include "rpc/crypto/credentials.h"
#include "rpc/link/sockets.h"

struct wire {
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

/* After a failure too, call wire_release(). */
int wire_init(struct wire *wire, struct error *err);
void wire_release(struct wire *wire);

/* After a failure it may be called again. */
int wire_connect(struct wire *wire, const struct socket_operations *sockets,
		 const struct endpoint *endpoint, double deadline, struct error *err);
void wire_disconnect(struct wire *wire);

int wire_shake_hands(struct wire *wire, const struct credentials *credentials, bool calling,
		     double deadline, struct identity *peer, struct error *err);

/* Returns how many bytes there were, which may be none, or -EPIPE once the peer has closed. */
ssize_t wire_read(struct wire *wire, void *data, size_t size, struct error *err);

/* These two take everything, and leave it to wire_flush(). */
int wire_write(struct wire *wire, struct slice data, struct error *err);
void wire_say_goodbye(struct wire *wire);

/* Returns whether nothing is left to send. Once the socket has failed, nothing ever is. */
bool wire_flush(struct wire *wire);

/* Until it can flush, or read if @reading, or has been woken. It may return early. */
void wire_wait(struct wire *wire, bool reading, double deadline);

/* Flush, and wait for more to read. Fails once @deadline has passed or the wire is aborted. */
int wire_await(struct wire *wire, double deadline, struct error *err);

#define error_aborted(err) error_set(err, -ECANCELED, "the link was given up")
