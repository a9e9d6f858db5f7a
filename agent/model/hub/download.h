/* SPDX-License-Identifier: MIT */
/*
 * HTTP requests to a Hugging Face hub. They honour the usual proxy variables, and wait and try
 * again while the hub is busy or the connection breaks. They empty a login's token that is refused.
 */
#pragma once

#include "base/digest.h"
#include "base/error.h"

struct hub_token;

/* Called now and then, and once with @done equal to @total at the end. */
typedef void download_progress(const char *name, uint64_t done, uint64_t total);

struct remote_file {
	char commit[DIGEST_HEX_SIZE]; /* 40 hexadecimal digits */
	char checksum[DIGEST_HEX_SIZE]; /* SHA-256, or git's SHA-1 for a small file */
	int64_t size;
};

/* -ENOENT if the hub says that there is no such file, and -EHOSTUNREACH if it is out of reach. */
int download_describe(struct remote_file *remote, const char *url, struct hub_token *token,
		      struct error *err);

/* Download into @fd, which is the file @path, until it has @size bytes. It resumes. */
int download_fetch(int fd, const char *path, const char *url, int64_t size, struct hub_token *token,
		   download_progress *progress, struct error *err);
