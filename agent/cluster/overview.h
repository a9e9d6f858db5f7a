/* SPDX-License-Identifier: MIT */
/* A cluster at a glance. */
#pragma once

#include "cluster/peer_group.h"

/* Once every member has been asked for its "status". NULL for want of memory. */
json_t *overview_make(const struct peer_group *peer_group, bool for_people);
