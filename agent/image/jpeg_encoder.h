/* SPDX-License-Identifier: MIT */
/* Writing a JPEG into memory with libjpeg. */
#pragma once

#include <stdio.h>

#include "base/bytes.h"
#include "base/error.h"

#include <jpeglib.h>

/*
 * It starts the compression and gives the picture. It may be left by longjmp(), so it owns nothing.
 */
typedef void encoder_source(struct jpeg_compress_struct *jpeg, void *context);

/*
 * Add a JPEG to @out. @source finds libjpeg's defaults for four-byte pixels. Only memory can run
 * out.
 */
int encoder_run(struct bytes *out, size_t width, size_t height, encoder_source *source,
		void *context, struct error *err);
