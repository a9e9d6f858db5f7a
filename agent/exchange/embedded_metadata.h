/* SPDX-License-Identifier: MIT */
/*
 * The metadata inside a photo that may hold keywords: XMP, IPTC and Windows' EXIF tag. Only headers
 * are read, and a damaged structure ends the search without an error. Any threads may call it.
 */
#pragma once

#include "base/word_list.h"

/* Add its unparsed XMP to @packets, and its keywords from IPTC and EXIF to @keywords, in UTF-8. */
int embedded_read(struct word_list *packets, struct word_list *keywords, const char *photo,
		  struct error *err);
