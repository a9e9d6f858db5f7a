/* SPDX-License-Identifier: MIT */
/*
 * A store's photos for a client's own training. Only those in the context's libraries are supplied.
 */
#pragma once

#include <jansson.h>

#include "base/thread_pool.h"
#include "ingest/context.h"

#define BATCH_PHOTO_LIMIT 256

/* A batch takes no more photos once it has this many bytes. */
#define BATCH_BYTES (16 * MIB)

enum batch_form {
	BATCH_ORIGINALS,
	BATCH_PIXELS, /* upright, resized and cropped, as rows of three bytes a pixel */
	BATCH_ACTIVATIONS, /* in fp16 */
};

struct batch_request {
	int64_t ids[BATCH_PHOTO_LIMIT]; /* of photos */
	size_t count;
	enum batch_form form;
	int block; /* that the activations come after */
	bool afresh; /* they are computed even if cached, as for timing */
};

/*
 * Up to @limit photos with ids above @after; unless @head is NULL, those taught to it, with their
 * labels.
 */
int dataset_list(json_t **page, const struct catalog_context *ctx, const char *head, int64_t after,
		 int64_t limit, struct error *err);

struct batch {
	json_t *header; /* has an item for each of the first photos, and at least one */
	struct bytes data; /* their bytes, end to end */
};

/*
 * A photo that cannot be had gets an error in its item. On failure too, release both of @batch's
 * parts.
 */
int dataset_make_batch(struct batch *batch, const struct catalog_context *ctx,
		       const struct batch_request *request, const struct thread_pool *pool,
		       struct error *err);
