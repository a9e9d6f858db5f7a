/* SPDX-License-Identifier: MIT */
/* Tells a file's format. Its content decides; its name only suggests that it is a photo. */
#pragma once

#include "base/macros.h"

#define FORMAT_SNIFF_SIZE 64

enum image_format {
	FORMAT_NONE,
	FORMAT_JPEG, /* MPO and motion photos too: what follows the first picture is ignored */
	FORMAT_PNG,
	FORMAT_WEBP,
	FORMAT_HEIF, /* HEIC and AVIF */
	FORMAT_GIF,
	FORMAT_TIFF, /* or one of the many RAW formats built on it */
	FORMAT_RAW,
	FORMAT_BMP, /* from here on: pictures that we recognise only to say why they are skipped */
	FORMAT_JPEG_XL,
	FORMAT_JPEG_2000,
};

/* Looks at no more than the first FORMAT_SNIFF_SIZE bytes. */
enum image_format format_sniff(const uint8_t *data, size_t size);
enum image_format format_sniff_file(int fd);
const char *format_name(enum image_format format);

enum name_kind {
	NAME_UNKNOWN, /* only its content can tell */
	NAME_PHOTO,
	NAME_SIDECAR, /* not worth opening */
};

enum name_kind format_judge_name(const char *path);
