/* SPDX-License-Identifier: MIT */
/*
 * What passes between a decoder and its helper process. The helper starts with a stream socket
 * and a memory file on fixed descriptors, and sends a reply once it is confined. Then, for each
 * photo, the decoder fills the file and sends a request; the helper sends a reply and, if that
 * reports success, the picture's pixels.
 */
#pragma once

#include "image/picture.h"

#define HELPER_NAME "ndpipe-decode"
#define HELPER_SOCKET_FD 3
#define HELPER_PHOTO_FD 4

struct helper_request {
	struct decode_settings settings;
	uint64_t size;
};

struct helper_reply {
	int status;
	int width, height, orientation;
	struct photo_facts facts;
	uint64_t codecs; /* in the first reply: a hash of the program and its libraries */
	char message[240];
};
