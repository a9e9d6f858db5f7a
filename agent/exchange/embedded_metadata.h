/* SPDX-License-Identifier: MIT */
/*
 * The metadata inside a photo that may hold keywords: XMP, IPTC and Windows' EXIF tag. Only headers
 * are read, and a damaged structure ends the search without an error. Any threads may call it.
 */
#pragma once

#include "base/word_list.h"

/* Starts zeroed, and owns its strings. */
struct embedded {
	struct word_list packets; /* of XMP, unparsed */
	struct word_list keywords; /* from IPTC and EXIF, in UTF-8 */
};

/* On failure too, release @embedded. */
int embedded_read(struct embedded *embedded, const char *photo, struct error *err);
void embedded_release(struct embedded *embedded);
