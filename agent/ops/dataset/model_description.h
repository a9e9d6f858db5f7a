/* SPDX-License-Identifier: MIT */
/*
 * A store's model, as a client has to know it to run the rest of it. The caller releases what these
 * make.
 */
#pragma once

#include <jansson.h>

#include "ingest/context.h"

/* Its preprocessing, and its backbone's blocks with what the catalog has cached after each. */
int model_describe(json_t **description, const struct catalog_context *ctx, struct error *err);

/*
 * By block, the SHA-256 of each tensor's values in fp32. Those that were computed on loading are
 * left out.
 */
int model_describe_tensors(json_t **blocks, const struct model *model, struct error *err);

/* The backbone's block called @name, or the last of the stage of that name. Fails with -EINVAL. */
int model_find_cut(const struct model *model, const char *name, struct error *err);

/* Of the activations after @block: [height, width, channels], [tokens, channels] or [features]. */
json_t *model_describe_shape(const struct graph *graph, int block);
