/* SPDX-License-Identifier: MIT */
/* Signed JSON, for what is passed on by hosts that need not be trusted. */
#pragma once

#include <jansson.h>

#include "rpc/crypto/credentials.h"

/*
 * The signature covers @purpose too, so that it counts for nothing else. NULL for want of memory,
 * or if @value is NULL.
 */
json_t *seal_make(const struct credentials *credentials, const char *purpose, const json_t *value);

/*
 * Fails with -EKEYREJECTED unless @sealed is whole, and was made for @purpose by a certificate of
 * this cluster that has any of @roles. It knows nothing of revocation.
 */
int seal_open(const struct credentials *credentials, const char *purpose, const json_t *sealed,
	      enum role roles, json_t **value, struct identity *signer, struct error *err);
