/* SPDX-License-Identifier: MIT */
/* What the worker tells systemd. Without it these do nothing. For the worker's main thread. */
#pragma once

#include "base/macros.h"

struct supervisor {
	uint64_t watchdog_microseconds; /* 0 if there is no watchdog */
};

/* In the process that systemd started, before it forks. */
void supervisor_find(struct supervisor *supervisor);

void supervisor_say_ready(void);
void supervisor_say_stopping(void);

/* Say that the worker is alive. Returns the seconds within which to say so again, at most @most. */
double supervisor_reassure(const struct supervisor *supervisor, double most);

/* Around a step that may be slow with good reason, such as a download. */
void supervisor_ask_patience(const struct supervisor *supervisor, bool patient);
