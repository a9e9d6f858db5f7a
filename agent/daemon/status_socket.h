/* SPDX-License-Identifier: MIT */
/* How a command learns of a running agent: a socket in the catalog's folder, which says one line. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Returns the listening socket. Fails if another agent has this catalog. */
int status_listen(const char *folder, struct error *err);

/* Accept one connection and send it @status, which this takes over. */
void status_answer(int listener, json_t *status);

/* NULL if no agent answers. */
json_t *status_ask(const char *folder);
