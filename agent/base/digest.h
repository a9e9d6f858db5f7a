/* SPDX-License-Identifier: MIT */
/* SHA-256, which names photos, weights and backbones. */
#pragma once

#include "base/macros.h"

#define DIGEST_SIZE 32
#define DIGEST_HEX_SIZE (2 * DIGEST_SIZE + 1)

struct digest {
	uint8_t bytes[DIGEST_SIZE];
};

/* These return zero or a negative errno. */
int digest_memory(struct digest *digest, const void *data, size_t size);
int digest_file(struct digest *digest, int fd);

/* The name that git gives a file's contents: 40 hexadecimal digits. */
int digest_git_blob(char hex[DIGEST_HEX_SIZE], int fd);

/* Returns @hex. */
char *digest_to_hex(const struct digest *digest, char hex[DIGEST_HEX_SIZE]);
bool digest_from_hex(struct digest *digest, const char *hex);
bool digest_equal(const struct digest *a, const struct digest *b);
