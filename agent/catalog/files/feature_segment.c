// SPDX-License-Identifier: MIT
#include "catalog/files/feature_segment.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "catalog/db.h"

#define SEGMENT_VERSION 1
#define READ_AHEAD_BYTES (256 * KIB)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the stored formats are little-endian");

struct header {
	char magic[8];
	uint32_t version, feature_count;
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
	char path[PATH_MAX];
	int fd;
	int64_t backbone;
	struct header header; /* as it should be */
	uint64_t seed;
	size_t stride;
	bool writable, header_intact, dirty, new_name;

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

static size_t record_size(const struct backbone *backbone)
{
	return ROUND_UP(sizeof(struct record) + backbone->feature_count * sizeof(half),
			sizeof(uint64_t));
}

int64_t segment_size(const struct backbone *backbone, int64_t slots)
{
	return (int64_t)(sizeof(struct header) + slots * record_size(backbone));
}

static uint64_t header_checksum(const struct header *header)
{
	return XXH3_64bits(header, offsetof(struct header, checksum));
}

static uint64_t record_checksum(const struct segment *segment, const struct record *record)
{
	return XXH3_64bits_withSeed(&record->content, segment->stride - sizeof(record->checksum),
				    segment->seed);
}

static int open_file(struct segment *segment, struct error *err)
{
	struct header found = { 0 };
	int ret;

	segment->fd = open(segment->path,
			   O_CLOEXEC | (segment->writable ? O_RDWR | O_CREAT : O_RDONLY), 0666);
	if (segment->fd < 0)
		return errno == ENOENT && !segment->writable ?
			0 :
			error_errno(err, "%s", segment->path);

	file_read_at(segment->fd, &found, sizeof(found), 0);
	segment->header_intact = !memcmp(&found, &segment->header, sizeof(found));
	if (found.version > SEGMENT_VERSION && found.checksum == header_checksum(&found))
		return error_set(err, -ENOTSUP,
				 "%s has format %u, newer than this program's %d: upgrade NDPipe",
				 segment->path, found.version, SEGMENT_VERSION);
	if (segment->header_intact || !segment->writable)
		return 0;
	file_inherit_owner(segment->path);
	segment->dirty = true;
	segment->new_name = true;
	ret = file_write_at(segment->fd, &segment->header, sizeof(segment->header), 0);
	return ret ? error_code(err, ret, "cannot write %s", segment->path) : 0;
}

int segment_open(struct segment **result, const char *folder, const struct backbone *backbone,
		 int64_t number, bool writable, struct error *err)
{
	size_t stride = record_size(backbone), capacity = DIV_ROUND_UP(READ_AHEAD_BYTES, stride);
	struct segment *segment = malloc(sizeof(*segment) + capacity * stride);
	int ret;

	*result = NULL;
	if (!segment)
		return error_memory(err);
	*segment = (struct segment){
		.fd = -1,
		.backbone = backbone->id,
		.header = { "NDPFEAT", SEGMENT_VERSION, backbone->feature_count, number,
			    backbone->key },
		.stride = stride,
		.writable = writable,
		.capacity = (int64_t)capacity,
	};
	segment->header.checksum = header_checksum(&segment->header);
	memcpy(&segment->seed, backbone->key.bytes, sizeof(segment->seed));

	ret = segment_path(segment->path, folder, backbone->id, number, err);
	if (!ret && writable && access(folder, F_OK)) {
		ret = catalog_make_subfolder(folder, err);
		file_inherit_owner(folder);
	}
	if (!ret)
		ret = open_file(segment, err);
	if (ret)
		segment_close(segment);
	else
		*result = segment;
	return ret;
}

void segment_close(struct segment *segment)
{
	if (segment && segment->fd >= 0)
		close(segment->fd);
	free(segment);
}

bool segment_serves(const struct segment *segment, int64_t backbone, int64_t number, bool writable)
{
	return segment && segment->backbone == backbone && segment->header.number == number &&
		(segment->writable || !writable);
}

bool segment_header_intact(const struct segment *segment)
{
	return segment->header_intact || segment->fd < 0;
}

static off_t record_offset(const struct segment *segment, int64_t index)
{
	return (off_t)(sizeof(struct header) + index * segment->stride);
}

/* A record on a bad sector, or past the end of the file, just does not arrive. */
static void fill_buffer(struct segment *segment, int64_t index)
{
	size_t ahead = index == segment->first + segment->count ? segment->capacity : 1;
	ssize_t got = pread(segment->fd, segment->buffer, ahead * segment->stride,
			    record_offset(segment, index));

	segment->first = index;
	segment->count = MAX(got, 0) / (ssize_t)segment->stride;
	if (!segment->count)
		segment->count = !file_read_at(segment->fd, segment->buffer, segment->stride,
					       record_offset(segment, index));
}

int segment_read(struct segment *segment, int64_t index, int64_t content, const half **features,
		 struct error *err)
{
	const struct record *record;

	if (index < segment->first || index >= segment->first + segment->count)
		fill_buffer(segment, index);
	record = (const struct record *)((char *)segment->buffer +
					 (index - segment->first) * segment->stride);
	if (!segment->count || record->content != content ||
	    record->checksum != record_checksum(segment, record))
		return error_set(err, ERROR_DAMAGED_FEATURES,
				 "%s: record %" PRId64 " is damaged (run 'ndpipe check')",
				 segment->path, index);
	*features = record->features;
	return 0;
}

int segment_write(struct segment *segment, int64_t index, int64_t content, const half *features,
		  struct error *err)
{
	struct record *record = memset(segment->buffer, 0, segment->stride);
	int ret;

	segment->count = 0;
	record->content = content;
	memcpy(record->features, features, segment->header.feature_count * sizeof(half));
	record->checksum = record_checksum(segment, record);

	/* Whoever made the file may have died before its name was durable. */
	segment->new_name |= !index;
	segment->dirty = true;
	ret = file_write_at(segment->fd, record, segment->stride, record_offset(segment, index));
	return ret ? error_code(err, ret, "cannot write %s", segment->path) : 0;
}

int segment_sync(struct segment *segment, struct error *err)
{
	int ret;

	if (!segment || !segment->dirty)
		return 0;
	ret = file_sync_stored(segment->fd, segment->path, segment->new_name, err);
	if (!ret) {
		segment->dirty = false;
		segment->new_name = false;
	}
	return ret;
}
