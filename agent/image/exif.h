/* SPDX-License-Identifier: MIT */
/* The few EXIF fields that labelling needs. Damaged metadata is never an error. */
#pragma once

#include "base/photo.h"

struct exif {
	int orientation; /* 1 to 8 */
	bool adobe_rgb; /* as cameras mark it, with no ICC profile */
	char taken[TAKEN_SIZE];
};

/* @data is a TIFF structure, with or without the "Exif\0\0" that precedes it in a JPEG. */
void exif_parse(struct exif *exif, const uint8_t *data, size_t size);
