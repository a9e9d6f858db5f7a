/* SPDX-License-Identifier: MIT */
/*
 * What a batch must agree on before it goes to a group's stores. Both do nothing if the group is
 * this process alone, since its catalog then decides.
 */
#pragma once

#include "cluster/peer_group.h"
#include "ops/teach/teach.h"

/* Give @batch its time, and a number that no store has used. */
int peer_group_number_batch(struct peer_group *peer_group, struct label_batch *batch,
			    struct error *err);

/* The same for teaching. A head that some store has already keeps its kind on the others. */
int peer_group_prepare_teaching(struct peer_group *peer_group, struct teach_options *options,
				struct error *err);
