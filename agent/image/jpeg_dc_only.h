/* SPDX-License-Identifier: MIT */
/*
 * Huge JPEGs of several scans, in a sixty-fourth of the memory. At 1/8 scale a block becomes one
 * pixel, which its DC term alone decides, so the other 63 terms need not be kept.
 */
#pragma once

#include <stdio.h>

#include <jpeglib.h>

#include "base/macros.h"

/* Copy a progressive file without its AC scans. Returns the new size, which is at most @size. */
size_t jpeg_dc_drop_ac_scans(uint8_t *out, const uint8_t *data, size_t size);

/* Have libjpeg store only DC terms. Call it after reading the header. */
void jpeg_dc_keep_only(struct jpeg_decompress_struct *jpeg);
