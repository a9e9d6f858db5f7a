/* SPDX-License-Identifier: MIT */
/* The worker's thread that trains a head again when it is due, and keeps labels up with it. */
#pragma once

/* For thread_start(), with a struct agent_state. It ends once that is stopped. */
void *auto_train_run(void *agent_state);
