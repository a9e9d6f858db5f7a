/* SPDX-License-Identifier: MIT */
/*
 * How a program tells the cluster that it is running. An agent does so with cluster_announce(). A
 * command has a thread for it, since members take calls only from those who are present. Any
 * threads may call these.
 */
#pragma once

#include "cluster/cluster.h"

/* After a failure too, call presence_close(). */
int presence_open(struct cluster *cluster, bool is_command, struct error *err);
void presence_close(struct cluster *cluster);

/* Before a call, see that the callee will find us in NATS, which may just have lost its storage. */
int presence_ensure(struct cluster *cluster, struct error *err);
