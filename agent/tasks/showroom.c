// SPDX-License-Identifier: MIT
#include "tasks/showroom.h"

#include "tasks/inventory.h"
#include "tasks/summary.h"

void showroom_init(struct showroom *showroom, const struct decode_settings *limits)
{
	*showroom = (struct showroom){
		.summary = { summary_make, PTHREAD_MUTEX_INITIALIZER },
		.inventory = { inventory_make, PTHREAD_MUTEX_INITIALIZER },
		.sketches = { PTHREAD_MUTEX_INITIALIZER },
		.darkroom = { *limits, PTHREAD_MUTEX_INITIALIZER },
	};
}

void showroom_release(struct showroom *showroom)
{
	json_decref(showroom->summary.value);
	json_decref(showroom->inventory.value);
	sketches_release(&showroom->sketches);
	darkroom_release(&showroom->darkroom);
}
