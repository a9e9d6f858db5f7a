// SPDX-License-Identifier: MIT
/* The input is laid over a sound segment. Whatever then reads must be what was written. */
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/files/feature_segment.h"

#define RECORDS 6
#define FEATURES 7

static const struct segment_id first = { .backbone = 1, .feature_count = FEATURES };
static char folder[PATH_MAX], path[PATH_MAX];

static void make_features(half features[FEATURES], int64_t index)
{
	for (int i = 0; i < FEATURES; i++)
		features[i] = index * 100 + i;
}

static void remove_folder(void)
{
	scratch_remove(folder);
}

/* The first two bytes give the file's length, and the rest flip its bits. */
static void write_damaged(const uint8_t *data, size_t size)
{
	size_t length = size < 2 ? 0 : data[0] + 256 * (data[1] & 1);
	uint8_t bytes[512] = { 0 };
	struct segment *segment;
	half features[FEATURES];
	struct error err;
	int fd;

	unlink(path);
	require(!segment_open(&segment, folder, &first, true, &err));
	for (int64_t i = 0; i < RECORDS; i++) {
		make_features(features, i);
		require(!segment_write(segment, i, i + 1, features, &err));
	}
	segment_close(segment);

	fd = open(path, O_RDWR);
	require(!file_read_at(fd, bytes, segment_size(FEATURES, RECORDS), 0));
	for (size_t i = 2; i < MIN(size, sizeof(bytes)); i++)
		bytes[i - 2] ^= data[i];
	require(!file_write_at(fd, bytes, length, 0) && !ftruncate(fd, (off_t)length) &&
		!close(fd));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *name = strndup((const char *)data, size);
	struct segment *segment;
	half expected[FEATURES];
	int64_t id, number;
	struct error err;

	require(!segment_parse_name(name, &id, &number) || (id >= 0 && number >= 0));
	free(name);
	if (!*folder) {
		scratch_folder(folder);
		require(!atexit(remove_folder) &&
			!segment_path(path, folder, first.backbone, 0, &err));
	}
	write_damaged(data, size);
	if (segment_open(&segment, folder, &first, false, &err))
		return 0;
	for (int64_t step = 0; step < 3 * (int64_t)RECORDS; step++) {
		int64_t index = step <= RECORDS ? step : step * 5 % RECORDS;
		const half *features;

		make_features(expected, index);
		if (!segment_read(segment, index, index + 1, &features, &err))
			require(!memcmp(features, expected, sizeof(expected)));
		require(segment_read(segment, index, index + 2, &features, &err) ==
			ERROR_DAMAGED_FEATURES);
	}
	segment_close(segment);
	return 0;
}
