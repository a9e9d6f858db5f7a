/* SPDX-License-Identifier: MIT */
/*
 * One file of features: a header, then records of one size. A record carries its content's id
 * and a checksum seeded with its backbone's key, so one that is damaged, stale or in the wrong
 * place can never pass for a photo's features. For one thread at a time.
 */
#pragma once

#include "catalog/backbones.h"
#include "kernels/shapes.h"

#define SEGMENT_SLOTS 65536
#define ERROR_DAMAGED_FEATURES (-EBADMSG)

struct segment;

int segment_path(char path[PATH_MAX], const char *folder, int64_t backbone, int64_t number,
		 struct error *err);

/* Whether a file's name is one that segment_path() gives. */
bool segment_parse_name(const char *name, int64_t *backbone, int64_t *number);

/* The size of a file of @slots records. */
int64_t segment_size(const struct backbone *backbone, int64_t slots);

/*
 * Open segment @number in the folder of features @folder. For writing, the file is made or its
 * header mended as needed. For reading, a missing file is one whose records are all damaged.
 */
int segment_open(struct segment **segment, const char *folder, const struct backbone *backbone,
		 int64_t number, bool writable, struct error *err);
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
