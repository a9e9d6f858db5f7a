/* SPDX-License-Identifier: MIT */
/*
 * Decoding in the sandboxed helper, which starts on first use and stays alive. Nothing that it
 * sends is trusted. If it crashes or hangs, that photo fails and the next one gets a new helper.
 * For one thread at a time.
 */
#pragma once

#include <sys/types.h>

#include "image/picture.h"

/* Starts zeroed. */
struct helper {
	pid_t pid; /* 0 when it is not running */
	int socket, photo;
	uint64_t codecs; /* a hash of its libraries' versions */
};

int helper_start(struct helper *helper, struct error *err);
int helper_decode(struct helper *helper, struct picture *picture, const uint8_t *data, size_t size,
		  const struct decode_settings *settings, struct error *err);

/* Returns its wait status. */
int helper_stop(struct helper *helper);
