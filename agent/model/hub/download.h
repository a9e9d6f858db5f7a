/* SPDX-License-Identifier: MIT */
/* HTTP requests to a Hugging Face hub. They honour HF_TOKEN and the usual proxy variables. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

/* Called now and then, and once with @done equal to @total at the end. */
typedef void download_progress(const char *name, uint64_t done, uint64_t total);

struct remote_file {
	char commit[DIGEST_HEX_SIZE]; /* 40 hexadecimal digits */
	char checksum[DIGEST_HEX_SIZE]; /* SHA-256, or git's SHA-1 for a small file */
	int64_t size;
};

/* -ENOENT if the hub says that there is no such file. */
int download_describe(struct remote_file *remote, const char *url, struct error *err);

/* Download into @fd, which is the file @path, until it has @size bytes. Resumes and retries. */
int download_fetch(int fd, const char *path, const char *url, int64_t size,
		   download_progress *progress, struct error *err);
