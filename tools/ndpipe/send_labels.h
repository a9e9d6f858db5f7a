/* SPDX-License-Identifier: MIT */
/* Bringing a command's labels to the hosts that have their photos, for teach and eval. */
#pragma once

#include "cluster/label_routing.h"
#include "tools/ndpipe/hosts.h"

/* From @folder unless that is NULL, or else from --csv or LABEL PHOTO... */
int read_labels(struct run *run, struct label_source *labels, const char *folder,
		struct error *err);

/* Send the labels of @call. Those that no host takes add to *@refused. */
int send_labels(struct run *run, const struct label_call *call, uint64_t *refused,
		struct error *err);

/* The command's exit status. */
int conclude_labels(const struct run *run, uint64_t refused);
