/* SPDX-License-Identifier: MIT */
/* The worker: the part of the agent that does everything but watch and open, with no privileges. */
#pragma once

#include "daemon/config.h"

/* What the worker gets from the time when it had privileges. */
struct worker_resources {
	int socket; /* to the watcher */
	int module; /* or -1 */
	struct http_listener http_listener;
	uint64_t watchdog_microseconds; /* systemd's, or 0 if it has none */
};

/* Run until SIGTERM or SIGINT, which must be blocked, or until the watcher goes. */
int worker_main(const struct agent_config *config, struct worker_resources *resources,
		struct error *err);
