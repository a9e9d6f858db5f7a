// SPDX-License-Identifier: MIT
/* Each value is a file that is named for its key, and holds the value and then a checksum. */
#include "model/machine_cache.h"

#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/photo.h"

/* Up to this size, hashing is quick enough for every start, which also finds a failing disk. */
#define LARGE_FILE (512 * MIB)

/* A file's times are coarse, so one that has just changed could change again unnoticed. */
#define SETTLING_SECONDS 2

static int open_value(const struct digest *key, int flags)
{
	char cache[PATH_MAX], path[PATH_MAX], hex[DIGEST_HEX_SIZE];
	struct error ignored;

	if (path_from_environment(cache, "XDG_CACHE_HOME", ".cache", &ignored) ||
	    path_format(path, &ignored, "%s/ndpipe/computed/%s", cache, digest_to_hex(key, hex)))
		return -1;
	if (flags & O_CREAT) {
		memcpy(cache, path, sizeof(cache));
		path_to_parent(cache);
		file_make_folders(cache, 0700, &ignored);
	}
	return open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

static uint64_t checksum_of(const struct digest *key, const void *value, size_t size)
{
	return XXH3_64bits_withSeed(value, size, XXH3_64bits(key, sizeof(*key)));
}

bool machine_cache_load(const struct digest *key, void *value, size_t size)
{
	int fd = open_value(key, O_RDONLY);
	uint64_t checksum;
	bool found;

	if (fd < 0)
		return false;
	found = !file_read_at(fd, value, size, 0) &&
		!file_read_at(fd, &checksum, sizeof(checksum), (off_t)size) &&
		checksum == checksum_of(key, value, size);
	close(fd);
	return found;
}

void machine_cache_store(const struct digest *key, const void *value, size_t size)
{
	uint64_t checksum = checksum_of(key, value, size);
	int fd = open_value(key, O_WRONLY | O_CREAT);

	if (fd < 0)
		return;
	if (!file_write_at(fd, value, size, 0))
		file_write_at(fd, &checksum, sizeof(checksum), (off_t)size);
	close(fd);
}

int machine_cache_digest_file(struct digest *digest, int fd)
{
	struct {
		uint64_t device;
		struct stamp stamp;
	} identity;
	struct digest key;
	struct stat info;
	int ret;

	if (fstat(fd, &info) || info.st_size < (off_t)LARGE_FILE ||
	    info.st_ctime > time(NULL) - SETTLING_SECONDS)
		return digest_file(digest, fd);
	identity.device = info.st_dev;
	identity.stamp = stamp_from_stat(&info);
	ret = digest_memory(&key, &identity, sizeof(identity));
	if (ret || machine_cache_load(&key, digest, sizeof(*digest)))
		return ret;
	ret = digest_file(digest, fd);
	if (!ret)
		machine_cache_store(&key, digest, sizeof(*digest));
	return ret;
}
