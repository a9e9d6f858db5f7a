/* SPDX-License-Identifier: MIT */
/* The worker's access to the libraries: it asks the watcher. */
#pragma once

#include "source/access.h"

struct remote {
	struct access access;
	int socket;
};

void remote_init(struct remote *remote, int socket, int module);
