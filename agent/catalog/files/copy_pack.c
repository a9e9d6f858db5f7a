// SPDX-License-Identifier: MIT
#include "catalog/files/copy_pack.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "catalog/db.h"

#define PACK_VERSION 1

struct header {
	char magic[8];
	uint32_t version;
	struct copy_design design;
	uint8_t zeros[2];
	uint64_t checksum; /* of the above */
};

struct record {
	uint64_t checksum; /* of the rest, and of the copy that follows */
	int64_t content, size;
};

_Static_assert(sizeof(struct header) == PACK_HEADER_SIZE, "the header has no padding");
_Static_assert(sizeof(struct record) == PACK_RECORD_OVERHEAD, "nor has a record");

struct pack {
	char path[PATH_MAX];
	int fd;
	int64_t number;
	struct header header; /* as it should be */
	bool dirty, new_name;
};

int pack_path(char path[PATH_MAX], const char *folder, int64_t number, struct error *err)
{
	return path_format(path, err, "%s/%06" PRId64 ".pack", folder, number);
}

bool pack_parse_name(const char *name, int64_t *number)
{
	if (strlen(name) > 20 || fnmatch("+([0-9]).pack", name, FNM_EXTMATCH))
		return false;
	*number = strtoll(name, NULL, 10);
	return true;
}

static uint64_t header_checksum(const struct header *header)
{
	return XXH3_64bits(header, offsetof(struct header, checksum));
}

static uint64_t record_checksum(const struct pack *pack, const struct record *record,
				const void *copy)
{
	uint64_t seed =
		XXH3_64bits_withSeed(&record->content, 2 * sizeof(int64_t), pack->header.checksum);

	return XXH3_64bits_withSeed(copy, record->size, seed);
}

static int open_file(struct pack *pack, bool writable, struct error *err)
{
	struct header found = { 0 };
	int ret;

	pack->fd = open(pack->path, O_CLOEXEC | (writable ? O_RDWR | O_CREAT : O_RDONLY), 0666);
	if (pack->fd < 0)
		return errno == ENOENT && !writable ? 0 : error_errno(err, "%s", pack->path);

	file_read_at(pack->fd, &found, sizeof(found), 0);
	if (found.version > PACK_VERSION && found.checksum == header_checksum(&found))
		return error_set(err, -ENOTSUP,
				 "%s has format %u, newer than this program's %d: upgrade NDPipe",
				 pack->path, found.version, PACK_VERSION);
	if (!writable || !memcmp(&found, &pack->header, sizeof(found)))
		return 0;
	file_inherit_owner(pack->path);
	pack->dirty = true;
	pack->new_name = true;
	ret = file_write_at(pack->fd, &pack->header, sizeof(pack->header), 0);
	return ret ? error_code(err, ret, "cannot write %s", pack->path) : 0;
}

int pack_open(struct pack **result, const char *folder, int64_t number,
	      const struct copy_design *design, bool writable, struct error *err)
{
	struct pack *pack = malloc(sizeof(*pack));
	int ret;

	*result = NULL;
	if (!pack)
		return error_memory(err);
	*pack = (struct pack){ .fd = -1, number, { "NDPCOPY", PACK_VERSION, *design } };
	pack->header.checksum = header_checksum(&pack->header);

	ret = pack_path(pack->path, folder, number, err);
	if (!ret && writable && access(folder, F_OK)) {
		ret = catalog_make_subfolder(folder, err);
		file_inherit_owner(folder);
	}
	ret = ret ?: open_file(pack, writable, err);
	if (ret)
		pack_close(pack);
	else
		*result = pack;
	return ret;
}

void pack_close(struct pack *pack)
{
	if (pack && pack->fd >= 0)
		close(pack->fd);
	free(pack);
}

bool pack_has_number(const struct pack *pack, int64_t number)
{
	return pack && pack->number == number;
}

int pack_read(struct pack *pack, int64_t start, int64_t size, int64_t content, struct bytes *out,
	      struct error *err)
{
	struct record record;
	void *copy;

	if (start >= 0 && start < INT32_MAX && size > 0 && size <= (int64_t)COPY_SIZE_LIMIT &&
	    !file_read_at(pack->fd, &record, sizeof(record), start) && record.content == content &&
	    record.size == size) {
		copy = bytes_extend(out, size);
		if (!copy)
			return error_memory(err);
		if (!file_read_at(pack->fd, copy, size, start + PACK_RECORD_OVERHEAD) &&
		    record.checksum == record_checksum(pack, &record, copy))
			return 0;
		out->size -= size;
	}
	return error_set(err, ERROR_DAMAGED_COPY, "%s: the copy at %" PRId64 " is damaged",
			 pack->path, start);
}

int pack_write(struct pack *pack, int64_t start, int64_t content, struct slice copy,
	       struct error *err)
{
	struct record record = { 0, content, (int64_t)copy.size };
	int ret;

	record.checksum = record_checksum(pack, &record, copy.data);
	/* Whoever made the file may have died before its name was durable. */
	pack->new_name |= start == PACK_HEADER_SIZE;
	pack->dirty = true;
	ret = file_write_at(pack->fd, &record, sizeof(record), start) ?:
		file_write_at(pack->fd, copy.data, copy.size, start + PACK_RECORD_OVERHEAD);
	return ret ? error_code(err, ret, "cannot write %s", pack->path) : 0;
}

int pack_sync(struct pack *pack, struct error *err)
{
	int ret = pack && pack->dirty ?
		file_sync_stored(pack->fd, pack->path, pack->new_name, err) :
		0;

	if (pack && !ret) {
		pack->dirty = false;
		pack->new_name = false;
	}
	return ret;
}
