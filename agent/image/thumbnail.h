/* SPDX-License-Identifier: MIT */
/*
 * Small upright JPEGs of photos in any format, with none of their metadata. Any threads may share a
 * thumbnailer.
 */
#pragma once

#include <pthread.h>

#include "base/bytes.h"
#include "image/decoder.h"

/* Of the longer side, in pixels. */
#define THUMBNAIL_LEAST 32
#define THUMBNAIL_MOST 2048

/*
 * Keeps a few decoders, since their helpers are slow to start. Set @limits and @lock, and zero the
 * rest.
 */
struct thumbnailer {
	struct decode_settings limits;
	pthread_mutex_t lock; /* guards the rest */
	struct {
		struct decoder *decoder;
		int side;
	} idle[4];
	size_t next; /* to be replaced */
};

void thumbnailer_release(struct thumbnailer *thumbnailer);

/* Add a JPEG whose longer side is @side to @out. Messages give the cause alone. */
int thumbnail_make(struct thumbnailer *thumbnailer, struct bytes *out, struct slice photo, int side,
		   struct error *err);
