/* SPDX-License-Identifier: MIT */
/* What an agent keeps in memory so that a large catalog is quick to browse. Any threads may share it. */
#pragma once

#include "image/thumbnail.h"
#include "search/sketches.h"
#include "tasks/memo.h"

struct showroom {
	struct memo summary, inventory;
	struct sketches sketches;
	struct darkroom darkroom;
};

void showroom_init(struct showroom *showroom, const struct decode_settings *limits);
void showroom_release(struct showroom *showroom);
