/* SPDX-License-Identifier: MIT */
/*
 * The form in which deferred requests wait in NATS. They outlast an upgrade, so it may only grow,
 * unlike that of calls. Only teach, edits of taught labels, forget and model use can be deferred.
 */
#pragma once

#include <jansson.h>

#include "ops/operation.h"

/* Returns the object to store, or NULL for want of memory. */
json_t *deferred_format(const struct operation *operation, const void *request);

/* "teach", "edit", "forget", "use", or whatever else @stored says. Never NULL. */
const char *deferred_kind(const json_t *stored);

/*
 * Fails with ERROR_MALFORMED unless @stored is a valid request. That is put in @pool, and is
 * checked as if it had come in a call.
 */
int deferred_parse(const struct operation **operation, void **request, const json_t *stored,
		   struct memory_pool *pool, struct error *err);
