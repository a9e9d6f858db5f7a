/* SPDX-License-Identifier: MIT */
/* The worker's thread that trains a head again when it is due, and keeps labels up with it. */
#pragma once

#include "daemon/labelling_thread.h"

struct auto_train {
	struct agent_state *agent_state;
	struct thread thread;
	atomic_bool busy;
};

int auto_train_start(struct auto_train *auto_train, struct agent_state *agent_state,
		     struct error *err);

/* After the agent state's stop is set. */
void auto_train_stop(struct auto_train *auto_train);
