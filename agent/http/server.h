/* SPDX-License-Identifier: MIT */
/*
 * The agent's HTTP server. One thread handles every connection and never waits for any. Pools of
 * others do the work, each with a short queue, past which requests are refused.
 */
#pragma once

#include "cluster/node/node.h"
#include "http/listener.h"
#include "ingest/uploads.h"

/* What the agent lends its server. Any threads may call these. */
struct http_agent {
	struct node_host *host;
	int (*label)(struct http_agent *agent, const struct upload *upload, struct error *err);
	json_t *(*describe)(struct http_agent *agent); /* as "ndpipe status" shows it */
	bool (*is_healthy)(struct http_agent *agent); /* never waits */
	const char *state;
	int module; /* /dev/ndpipe, or -1 */
	bool in_cluster;
	int uploads_at_once; /* that keep its device busy */
};

struct server;

/*
 * It answers 503 until server_admit(). Its threads keep the priority that the caller has now.
 * @listener's socket becomes its own, and the rest of @listener must outlive it. On failure too,
 * call server_stop().
 */
int server_start(struct server **server, struct http_listener *listener, struct http_agent *agent,
		 struct error *err);

/* The agent is ready. @cluster is the one that it has joined, or NULL. */
void server_admit(struct server *server, struct cluster *cluster);

/* After the host's stop is set. @server may be NULL. */
void server_stop(struct server *server);
