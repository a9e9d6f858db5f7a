/* SPDX-License-Identifier: MIT */
/*
 * One file of features: a header, then records of one size. A record carries its content's id
 * and a checksum seeded with its backbone's key, so one that is damaged, stale or in the wrong
 * place can never pass for a photo's features. For one thread at a time.
 */
#pragma once

#include "base/digest.h"
#include "base/path.h"
#include "kernels/shapes.h"

#define SEGMENT_SLOTS 65536
#define ERROR_DAMAGED_FEATURES (-EBADMSG)

struct segment;

/* Which segment of which backbone. */
struct segment_id {
	int64_t backbone, number;
	struct digest key;
	size_t feature_count;
};

int segment_path(char path[PATH_MAX], const char *folder, int64_t backbone, int64_t number,
		 struct error *err);

/* Whether a file's name is one that segment_path() gives. */
bool segment_parse_name(const char *name, int64_t *backbone, int64_t *number);

/* The size of a file of @slots records. */
int64_t segment_size(size_t feature_count, int64_t slots);

/* Open a segment in the folder of features @folder, as record_file_open() does. */
int segment_open(struct segment **segment, const char *folder, const struct segment_id *id,
		 bool writable, struct error *err);
void segment_close(struct segment *segment);

bool segment_serves(const struct segment *segment, int64_t backbone, int64_t number, bool writable);
bool segment_header_intact(const struct segment *segment);

/* *@features is valid until the next call. Reading slots in order is the quickest. */
int segment_read(struct segment *segment, int64_t index, int64_t content, const half **features,
		 struct error *err);
int segment_write(struct segment *segment, int64_t index, int64_t content, const half *features,
		  struct error *err);

/* Make what was written durable. @segment may be NULL. */
int segment_sync(struct segment *segment, struct error *err);
