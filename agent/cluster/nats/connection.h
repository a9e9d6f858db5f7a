/* SPDX-License-Identifier: MIT */
/*
 * The inside of the key-value store, and its connection to NATS. A thread of ours makes that again
 * whenever it breaks: libnats would hold requests back meanwhile and send them late, and gives up
 * after two refusals.
 */
#pragma once

#include "base/thread.h"
#include "cluster/nats/keys.h"
#include "cluster/nats/kv_store.h"

struct kv_store {
	const struct credentials *credentials;
	struct thread thread;
	_Atomic uint64_t connection_number; /* changes with each new connection, and is never 0 */
	_Atomic uint64_t tried[2]; /* by bucket: the connection on which it last took a write */

	pthread_mutex_t lock; /* guards everything below */
	pthread_cond_t changed;
	struct connection *current; /* or NULL */
	int failure; /* why there is none, or 0 during the first try at a new one */
	struct error cause;
	uint64_t notifications; /* a new connection counts as one, since it may have missed some */
	bool closing;
};

struct kv_request {
	const char *subject, *body;
	const char *headers[2][2]; /* names and values, or NULL */
	bool only_once; /* its answer would mislead if it were sent twice */
};

/*
 * Returns 1 and a JSON object, or 0 if nothing listens to the subject. -ECONNRESET means that the
 * connection broke meanwhile. That can happen to a sound one: libnats 3.4 reads and writes its TLS
 * session from two threads with no lock, and may mistake the one's state for the other's failure.
 */
int kv_send_request(struct kv_store *kv, const struct kv_request *request, double deadline,
		    json_t **reply, struct error *err);

/* Send @text with no reply. It may be lost. */
void kv_publish(struct kv_store *kv, const char *subject, const char *text);

/* Move to another server, if there are several: this one may be cut off from the rest. */
void kv_switch_server(struct kv_store *kv);

/* The connection's thread calls this for each message to SWEEP_SUBJECT. Stores get none. */
void kv_sweep_blank(struct kv_store *kv, const char *key);
