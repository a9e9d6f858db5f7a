/* SPDX-License-Identifier: MIT */
/*
 * The names in one folder, in byte order, within a fixed amount of memory. A huge folder is
 * sorted in runs, which are merged from a temporary file. Order keeps results repeatable, and
 * keeps the catalog's look-ups on neighbouring pages.
 */
#pragma once

#include "base/macros.h"

struct listing;

/* Returns zero or a negative errno. */
int listing_open(struct listing **listing, const char *path);
void listing_close(struct listing *listing);

/*
 * Sets *@name, valid until the next call, and *@type, one of readdir()'s DT_ values.
 * Returns 1 for a name, 0 at the end, or a negative errno.
 */
int listing_next(struct listing *listing, const char **name, unsigned char *type);
