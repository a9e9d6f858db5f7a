/* SPDX-License-Identifier: MIT */
/* ndpipe suggest --wrong */
#pragma once

#include "tools/ndpipe/hosts.h"

/* Returns as a command does. */
int print_wrong_labels(struct run *run, const char *head, struct error *err);
