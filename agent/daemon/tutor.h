/* SPDX-License-Identifier: MIT */
/* The worker's thread that trains a head again when it is due, and keeps labels up with it. */
#pragma once

#include "daemon/lane.h"

struct tutor {
	struct workplace *workplace;
	struct thread thread;
	atomic_bool busy;
};

int tutor_start(struct tutor *tutor, struct workplace *workplace, struct error *err);

/* After the workplace's stop is set. */
void tutor_stop(struct tutor *tutor);
