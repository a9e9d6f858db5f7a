/* SPDX-License-Identifier: MIT */
/* What the worker lends to operations, to its node in a cluster, and to its HTTP server. */
#pragma once

#include "daemon/agent_state.h"

/* Set up @agent_state->host and its query cache. */
void agent_host_init(struct agent_state *agent_state);
