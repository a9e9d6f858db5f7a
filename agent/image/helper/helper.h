/* SPDX-License-Identifier: MIT */
/* The parts of ndpipe-decode, the process that decodes every format but JPEG. */
#pragma once

#include "image/colour.h"
#include "image/format.h"

/* The picture's header shows that it needs more memory than is allowed. This has no message. */
#define ERROR_OVER_MEMORY_LIMIT (-E2BIG)

/* One photo on its way through the helper. */
struct task {
	const uint8_t *data;
	size_t size;
	const struct decode_settings *settings;
	struct colour_converter *colour;
	struct picture picture;
};

/* Give up privileges, files, the network and all but a fixed amount of memory, for good. */
int sandbox_enter(struct error *err);

int libvips_start(struct error *err);
int libvips_decode(struct task *task, enum image_format format, struct error *err);

/* Scale 8-bit pixels of one or three channels, in the orientation that the task already has. */
int libvips_scale_bitmap(struct task *task, const void *pixels, size_t size, int width, int height,
			 int channels, struct error *err);

/* -ENOTSUP if the photo is not a camera's RAW file. */
int raw_decode(struct task *task, struct error *err);
