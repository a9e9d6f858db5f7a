/* SPDX-License-Identifier: MIT */
/*
 * A store's photos for a client's own training. Only those in the context's libraries are supplied.
 */
#pragma once

#include "base/thread_pool.h"
#include "base/message.h"
#include "ingest/context.h"

#define SUPPLY_LIMIT 256

/* A batch takes no more photos once it has this many bytes. */
#define SUPPLY_BYTES (16 * MIB)

enum supply_form {
	SUPPLY_ORIGINALS,
	SUPPLY_PIXELS, /* upright, resized and cropped, as rows of three bytes a pixel */
	SUPPLY_ACTIVATIONS, /* in fp16 */
};

struct supply_order {
	int64_t ids[SUPPLY_LIMIT]; /* of photos */
	size_t count;
	enum supply_form form;
	int block; /* that the activations come after */
	bool afresh; /* they are computed even if cached, as for timing */
};

/*
 * Up to @limit photos with ids above @after; unless @head is NULL, those taught to it, with their
 * labels.
 */
int supply_list(json_t **page, const struct catalog_context *ctx, const char *head, int64_t after,
		int64_t limit, struct error *err);

/*
 * The fields have an item for each of the first photos, and at least one. The data have their
 * bytes, end to end. A photo that cannot be had gets an error in its item. On failure too, release
 * @batch.
 */
int supply_batch(struct message *batch, const struct catalog_context *ctx,
		 const struct supply_order *order, const struct thread_pool *pool,
		 struct error *err);
