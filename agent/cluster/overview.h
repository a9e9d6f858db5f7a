/* SPDX-License-Identifier: MIT */
/* A cluster at a glance. */
#pragma once

#include "cluster/fleet.h"

/* Once every member has been asked for its "status". NULL for want of memory. */
json_t *overview_make(const struct fleet *fleet, bool for_people);
