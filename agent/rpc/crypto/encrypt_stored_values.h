/* SPDX-License-Identifier: MIT */
/*
 * Bytes that a host keeps where others can read and write, encrypted so that only it can use them.
 */
#pragma once

#include <jansson.h>

#include "base/bytes.h"
#include "rpc/crypto/credentials.h"

/* It decrypts only with the same private key and the same @purpose. NULL for want of memory. */
json_t *cipher_encrypt(const struct credentials *credentials, const char *purpose,
		       struct slice plain);

/* Adds to @plain. Returns 1, or 0 if cipher_encrypt() did not make @value so. */
int cipher_decrypt(const struct credentials *credentials, const char *purpose, const json_t *value,
		   struct bytes *plain, struct error *err);
