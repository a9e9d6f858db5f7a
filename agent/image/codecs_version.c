// SPDX-License-Identifier: MIT
#include "image/codecs_version.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "image/helper_client.h"

#include <jpeglib.h>

#include <jerror.h>

/* A running agent keeps the libjpeg that it started with, but a new helper loads the newest. */
int64_t codecs_version(void)
{
	struct jpeg_error_mgr errors;
	const char *libjpeg = jpeg_std_error(&errors)->jpeg_message_table[JMSG_VERSION];
	struct helper helper = { 0 };
	struct error ignored;
	uint64_t hash;

	/* One that cannot start leaves a hash of 0, which is a version like any other. */
	helper_start(&helper, &ignored);
	hash = XXH3_64bits_withSeed(libjpeg, strlen(libjpeg), helper.codecs);
	helper_stop(&helper);
	return (int64_t)(hash >> 1) | 1;
}
