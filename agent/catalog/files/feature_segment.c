// SPDX-License-Identifier: MIT
#include "catalog/files/feature_segment.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "catalog/files/record_file.h"

#define READ_AHEAD_BYTES (256 * KIB)

struct header {
	struct record_file_start start;
	uint32_t feature_count;
	int64_t number;
	struct digest key;
	uint64_t checksum; /* of the above */
};

struct record {
	uint64_t checksum; /* of the rest, up to a multiple of 8 bytes */
	int64_t content;
	half features[];
};

struct segment {
	struct record_file file;
	int64_t backbone;
	struct header header; /* as it should be */
	uint64_t seed;
	size_t stride;
	bool writable;

	/* The records from @first that are in @buffer. */
	int64_t first, count, capacity;
	uint64_t buffer[];
};

int segment_path(char path[PATH_MAX], const char *folder, int64_t backbone, int64_t number,
		 struct error *err)
{
	return path_format(path, err, "%s/%" PRId64 "-%06" PRId64 ".seg", folder, backbone, number);
}

bool segment_parse_name(const char *name, int64_t *backbone, int64_t *number)
{
	char *dash;

	if (strlen(name) > 24 || fnmatch("+([0-9])-+([0-9]).seg", name, FNM_EXTMATCH))
		return false;
	*backbone = strtoll(name, &dash, 10);
	*number = strtoll(dash + 1, NULL, 10);
	return *number < INT32_MAX;
}

static size_t record_size(size_t feature_count)
{
	return ROUND_UP(sizeof(struct record) + feature_count * sizeof(half), sizeof(uint64_t));
}

int64_t segment_size(size_t feature_count, int64_t slots)
{
	return (int64_t)(sizeof(struct header) + slots * record_size(feature_count));
}

static uint64_t record_checksum(const struct segment *segment, const struct record *record)
{
	return XXH3_64bits_withSeed(&record->content, segment->stride - sizeof(record->checksum),
				    segment->seed);
}

int segment_open(struct segment **result, const char *folder, const struct segment_id *id,
		 bool writable, struct error *err)
{
	size_t stride = record_size(id->feature_count);
	size_t capacity = DIV_ROUND_UP(READ_AHEAD_BYTES, stride);
	struct segment *segment = malloc(sizeof(*segment) + capacity * stride);
	int ret;

	*result = NULL;
	if (!segment)
		return error_memory(err);
	*segment = (struct segment){
		.file.fd = -1,
		.backbone = id->backbone,
		.header.start = { .magic = "NDPFEAT", .version = RECORD_FILE_VERSION },
		.header.feature_count = id->feature_count,
		.header.number = id->number,
		.header.key = id->key,
		.stride = stride,
		.writable = writable,
		.capacity = (int64_t)capacity,
	};
	memcpy(&segment->seed, id->key.bytes, sizeof(segment->seed));
	ret = segment_path(segment->file.path, folder, id->backbone, id->number, err);
	if (!ret)
		ret = record_file_open(&segment->file, &segment->header, sizeof(segment->header),
				       writable, err);
	if (ret)
		segment_close(segment);
	else
		*result = segment;
	return ret;
}

void segment_close(struct segment *segment)
{
	if (segment)
		record_file_close(&segment->file);
	free(segment);
}

bool segment_serves(const struct segment *segment, int64_t backbone, int64_t number, bool writable)
{
	return segment && segment->backbone == backbone && segment->header.number == number &&
		(segment->writable || !writable);
}

bool segment_header_intact(const struct segment *segment)
{
	return !segment->file.header_damaged;
}

/* A record on a bad sector, or past the end of the file, just does not arrive. */
static void fill_buffer(struct segment *segment, int64_t index)
{
	size_t ahead = index == segment->first + segment->count ? segment->capacity : 1;
	off_t offset = segment_size(segment->header.feature_count, index);
	int fd = segment->file.fd;
	ssize_t got = pread(fd, segment->buffer, ahead * segment->stride, offset);

	segment->first = index;
	segment->count = MAX(got, 0) / (ssize_t)segment->stride;
	if (!segment->count)
		segment->count = !file_read_at(fd, segment->buffer, segment->stride, offset);
}

int segment_read(struct segment *segment, int64_t index, int64_t content, const half **features,
		 struct error *err)
{
	const struct record *record;

	if (segment->file.fd < 0)
		return error_set(err, ERROR_DAMAGED_FEATURES,
				 "%s is missing: put it back, or run 'ndpipe check'",
				 segment->file.path);
	if (index < segment->first || index >= segment->first + segment->count)
		fill_buffer(segment, index);
	record = (const struct record *)((char *)segment->buffer +
					 (index - segment->first) * segment->stride);
	if (!segment->count || record->content != content ||
	    record->checksum != record_checksum(segment, record))
		return error_set(err, ERROR_DAMAGED_FEATURES,
				 "%s: record %" PRId64 " is damaged (run 'ndpipe check')",
				 segment->file.path, index);
	*features = record->features;
	return 0;
}

int segment_write(struct segment *segment, int64_t index, int64_t content, const half *features,
		  struct error *err)
{
	struct record *record = memset(segment->buffer, 0, segment->stride);
	size_t feature_count = segment->header.feature_count;

	segment->count = 0;
	record->content = content;
	memcpy(record->features, features, feature_count * sizeof(half));
	record->checksum = record_checksum(segment, record);
	return record_file_write(&segment->file, record, segment->stride,
				 segment_size(feature_count, index), err);
}

int segment_sync(struct segment *segment, struct error *err)
{
	return segment ? record_file_sync(&segment->file, err) : 0;
}
