/* SPDX-License-Identifier: MIT */
/*
 * The connection to NATS, beneath the key-value store. A thread of ours makes it again whenever it
 * breaks: libnats would hold requests back meanwhile and send them late, and gives up after two
 * refusals. Any threads may share one.
 */
#pragma once

#include "cluster/nats/kv_store.h"

/* The name in the certificate of every NATS server, whatever its address. */
#define BROKER_HOST_NAME "nats.ndpipe"

/* The subject of a key is its bucket's stream, a dot, and the key. These names are stored. */
#define EXPIRING_STREAM "fleeting"
#define DURABLE_STREAM "lasting"
#define INBOX_PREFIX "inbox."
#define HINT_PREFIX "hint."
#define NOTIFY_SUBJECT HINT_PREFIX "ring"
#define SWEEP_SUBJECT HINT_PREFIX "sweep"

struct broker;

/* Called on the broker's thread with the text of each message to SWEEP_SUBJECT. Stores get none. */
typedef void sweep_handler(void *context, const char *text);

/*
 * Unless NATS @may_be_down, this waits for the first connection. *@broker is set before @sweep is
 * first called. After a failure too, call broker_close().
 */
int broker_open(struct broker **broker, const struct credentials *credentials, bool may_be_down,
		sweep_handler *sweep, void *context, struct error *err);
void broker_close(struct broker *broker);

struct broker_request {
	const char *subject, *body;
	const char *headers[2][2]; /* names and values, or NULL */
	bool only_once; /* its answer would mislead if it were sent twice */
};

/*
 * Returns 1 and a JSON object, or 0 if nothing listens to the subject. -ECONNRESET means that the
 * connection broke meanwhile. That can happen to a sound one: libnats 3.4 reads and writes its TLS
 * session from two threads with no lock, and may mistake the one's state for the other's failure.
 */
int broker_send_request(struct broker *broker, const struct broker_request *request,
			double deadline, json_t **reply, struct error *err);

/* Send @text with no reply. It may be lost. */
void broker_publish(struct broker *broker, const char *subject, const char *text);

/* Move to another server, if there are several: this one may be cut off from the rest. */
void broker_switch_server(struct broker *broker);

/* See kv_wait() and kv_wake(). */
bool broker_wait(struct broker *broker, uint64_t *seen, double seconds);
void broker_wake(struct broker *broker);

/* It changes with each new connection, and is never 0. */
uint64_t broker_connection_number(struct broker *broker);

int broker_local_address(struct broker *broker, struct endpoint *endpoint, struct error *err);
