/* SPDX-License-Identifier: MIT */
/* What an image-text model makes of the names of a head's classes. */
#pragma once

#include "base/thread_pool.h"
#include "catalog/heads.h"
#include "ingest/context.h"

/*
 * Set *@directions, for the caller to free, to [class][feature], or to NULL if the model reads no
 * text. A name that it cannot read gets zeros. No transaction may be open.
 */
int names_find_directions(float **directions, const struct stored_head *head,
			  const struct catalog_context *ctx, const struct backbone *backbone,
			  const struct thread_pool *pool, struct error *err);
