/* SPDX-License-Identifier: MIT */
/*
 * How a command reaches the agent that runs on its catalog: a socket in the catalog's folder. The
 * agent first sends its status as one packet of JSON. The command may then send one operation.
 * Members of the catalog's group may ask for "text"; the rest is for root and the agent's user.
 */
#pragma once

#include "base/thread.h"
#include "ops/operation.h"

/* The agent's side. It starts zeroed. */
struct agent_socket {
	int listener;
	struct node_host *host;
	struct thread thread; /* runs the operations, one at a time */
	struct queue *callers; /* that have had the status */
	atomic_int caller_count;
};

/*
 * Fails if another agent has this catalog. The thread keeps the priority that the caller has now.
 * On failure too, call agent_socket_close().
 */
int agent_socket_open(struct agent_socket *server, const char *folder, struct node_host *host,
		      struct error *err);

/* Once @listener is readable: take one caller, and send it @status, which this takes over. */
void agent_socket_accept(struct agent_socket *server, json_t *status);

/* After the host's stop is set. */
void agent_socket_close(struct agent_socket *server);

/* The command's side. NULL if no agent answers. */
json_t *agent_ask_status(const char *folder);

/*
 * Have the agent run an operation that is marked @for_commands. What @result points to is in @pool.
 * Returns false if there is no agent, or it is slow, refuses or fails: the command then does the
 * work itself, and so has its own message for any error.
 */
bool agent_ask(const char *folder, const struct operation *operation, const void *request,
	       void *result, struct memory_pool *pool);
