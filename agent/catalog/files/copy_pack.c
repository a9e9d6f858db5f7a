// SPDX-License-Identifier: MIT
#include "catalog/files/copy_pack.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/file.h"
#include "catalog/files/record_file.h"

struct header {
	struct record_file_start start;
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
	struct record_file file;
	int64_t number;
	struct header header; /* as it should be */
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

static uint64_t record_checksum(const struct pack *pack, const struct record *record,
				const void *copy)
{
	uint64_t seed =
		XXH3_64bits_withSeed(&record->content, 2 * sizeof(int64_t), pack->header.checksum);

	return XXH3_64bits_withSeed(copy, record->size, seed);
}

int pack_open(struct pack **result, const char *folder, int64_t number,
	      const struct copy_design *design, bool writable, struct error *err)
{
	struct pack *pack = malloc(sizeof(*pack));
	int ret;

	*result = NULL;
	if (!pack)
		return error_memory(err);
	*pack = (struct pack){
		.file.fd = -1,
		.number = number,
		.header.start = { .magic = "NDPCOPY", .version = RECORD_FILE_VERSION },
		.header.design = *design,
	};
	ret = pack_path(pack->file.path, folder, number, err);
	if (!ret)
		ret = record_file_open(&pack->file, &pack->header, PACK_HEADER_SIZE, writable, err);
	if (ret)
		pack_close(pack);
	else
		*result = pack;
	return ret;
}

void pack_close(struct pack *pack)
{
	if (pack)
		record_file_close(&pack->file);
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
	    !file_read_at(pack->file.fd, &record, sizeof(record), start) &&
	    record.content == content && record.size == size) {
		copy = bytes_extend(out, size);
		if (!copy)
			return error_memory(err);
		if (!file_read_at(pack->file.fd, copy, size, start + PACK_RECORD_OVERHEAD) &&
		    record.checksum == record_checksum(pack, &record, copy))
			return 0;
		out->size -= size;
	}
	return error_set(err, ERROR_DAMAGED_COPY, "%s: the copy at %" PRId64 " is damaged",
			 pack->file.path, start);
}

int pack_write(struct pack *pack, int64_t start, int64_t content, struct slice copy,
	       struct error *err)
{
	struct record record = { .content = content, .size = (int64_t)copy.size };
	int ret;

	record.checksum = record_checksum(pack, &record, copy.data);
	ret = record_file_write(&pack->file, &record, sizeof(record), start, err);
	if (ret)
		return ret;
	return record_file_write(&pack->file, copy.data, copy.size, start + PACK_RECORD_OVERHEAD,
				 err);
}

int pack_sync(struct pack *pack, struct error *err)
{
	return pack ? record_file_sync(&pack->file, err) : 0;
}
