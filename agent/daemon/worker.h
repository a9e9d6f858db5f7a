/* SPDX-License-Identifier: MIT */
/* The worker: the part of the agent that does everything but watch and open, with no privileges. */
#pragma once

#include "daemon/config.h"

/* Runs until SIGTERM or SIGINT, which the caller has blocked, or until the watcher goes. */
int worker_main(const struct agent_config *config, int socket, int module, struct error *err);
