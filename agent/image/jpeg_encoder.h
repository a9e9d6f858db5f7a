/* SPDX-License-Identifier: MIT */
/* Writing a JPEG into memory with libjpeg. */
#pragma once

#include <stdio.h>

#include "base/bytes.h"
#include "base/error.h"

#include <jpeglib.h>

/* Starts the compression and writes the picture. It must own nothing: libjpeg may longjmp(). */
typedef void encoder_source(struct jpeg_compress_struct *jpeg, void *context);

/*
 * Add a JPEG to @out. @source is called with libjpeg's defaults set for four-byte pixels. The only
 * failure is running out of memory.
 */
int encoder_run(struct bytes *out, size_t width, size_t height, encoder_source *source,
		void *context, struct error *err);
