/* SPDX-License-Identifier: MIT */
/* The energy that the processors' packages use, from RAPL. It covers all that they do. */
#pragma once

#include "base/macros.h"

#define ENERGY_FOLDER "/sys/class/powercap"
#define ENERGY_PACKAGES 16

struct energy_meter {
	const char *folder;
	int64_t readings[ENERGY_PACKAGES]; /* in microjoules; -1 for a package that has none */
	int64_t total;
};

void energy_start(struct energy_meter *meter, const char *folder);

/* Joules since the start, or NaN. The counters wrap within minutes, so ask more often than that. */
double energy_joules(struct energy_meter *meter);
