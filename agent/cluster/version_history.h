/* SPDX-License-Identifier: MIT */
/* The versions of the trained heads, as a catalog or the leading tuner lists them. */
#pragma once

#include "catalog/head_versions.h"
#include "cluster/cluster.h"

/* Starts zeroed. Its owner frees @versions, on failure too. */
struct history {
	struct backbone backbone; /* from a tuner, it has only its model */
	struct version *versions;
	size_t count;
};

/* A NULL @head means all. */
int history_ask(struct history *history, struct cluster *cluster, const char *head,
		struct error *err);

/* What "ndpipe model history" prints. NULL for want of memory. */
json_t *history_describe(const struct history *history);
