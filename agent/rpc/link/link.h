/* SPDX-License-Identifier: MIT */
/*
 * A link carries messages between two hosts of one cluster, over TLS 1.3 with a certificate on each
 * side. It sends heartbeats by itself, and fails once the peer has been silent for the lease's
 * time. One thread may send while another receives. Messages of errors do not name the peer.
 */
#pragma once

#include "base/struct_type.h"
#include "rpc/crypto/credentials.h"
#include "rpc/net/endpoint.h"

#define LINK_FRAME_LIMIT (64 * MIB)

#define MESSAGE_KIND_SIZE 64

/* Its owner releases @data. */
struct message {
	char kind[MESSAGE_KIND_SIZE]; /* of small letters, digits, spaces and underscores */
	struct bytes data;
};

struct link;

/* The peer must hold a certificate with that @name. @credentials must outlive the link. */
int link_dial(struct link **link, const struct credentials *credentials, const char *name,
	      const struct endpoint *endpoint, struct error *err);

/* Waits until the peer has what was sent, unless the link has failed. @link may be NULL. */
void link_close(struct link *link);

/* Any thread may call this, until link_close(). Every call on the link then fails at once. */
void link_abort(struct link *link);

/* The same, with this error. */
void link_give_up(struct link *link, int code, const struct error *cause);

/*
 * For how many seconds a thread has been waiting for the peer, heartbeats aside. Any thread may
 * ask.
 */
double link_waited(const struct link *link);

const struct identity *link_peer(const struct link *link);
enum transport link_transport(const struct link *link);

/* Both ways, as the socket saw them. */
uint64_t link_bytes(const struct link *link);

/* It waits while the peer lags. */
int link_send(struct link *link, const char *kind, struct slice data, struct error *err);

/*
 * Wait for a message whose data have at most @most bytes; a larger one is
 * ERROR_MALFORMED. -EPIPE means that the peer closed the link between messages, and -ETIMEDOUT that
 * it fell silent. Either way, release it.
 */
int link_receive(struct link *link, struct message *message, size_t most, struct error *err);

/* Takes calls on one port, over TCP and, whenever there is a device, over RDMA. */
struct acceptor;

/*
 * Each caller that shows a certificate of the cluster gets a thread, which calls this and then
 * closes the link. Others are turned away with a warning in the log.
 */
typedef void link_handler(void *context, struct link *link);

/* A port of 0 in @endpoint is replaced by the one that was chosen. */
int acceptor_open(struct acceptor **acceptor, const struct credentials *credentials,
		  struct endpoint *endpoint, link_handler *handle, void *context,
		  struct error *err);

/* Abort its links, and wait for their handlers. @acceptor may be NULL. */
void acceptor_close(struct acceptor *acceptor);
