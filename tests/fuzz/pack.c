// SPDX-License-Identifier: MIT
/* The input is laid over a sound pack of copies. Whatever then reads must be what was written. */
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/files/copy_pack.h"

#define RECORDS 5

static const struct copy_design design = {
	.side = 16, .interpolation = 0, .chroma_shrink = 1, .steps = { { 1 }, { 1 } }
};
static const char text[] = "any bytes will do for a copy here";
static char folder[PATH_MAX], path[PATH_MAX];
static int64_t starts[RECORDS + 1] = { PACK_HEADER_SIZE };

static struct slice copy_of(int64_t index)
{
	return (struct slice){ .data = (const uint8_t *)text + index, .size = 1 + 5 * index };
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
	struct error err;
	struct pack *pack;
	int fd;

	unlink(path);
	require(!pack_open(&pack, folder, 1, &design, true, &err));
	for (int64_t i = 0; i < RECORDS; i++) {
		require(!pack_write(pack, starts[i], i + 1, copy_of(i), &err));
		starts[i + 1] = starts[i] + PACK_RECORD_OVERHEAD + (int64_t)copy_of(i).size;
	}
	pack_close(pack);

	fd = open(path, O_RDWR);
	require(!file_read_at(fd, bytes, starts[RECORDS], 0));
	for (size_t i = 2; i < MIN(size, sizeof(bytes)); i++)
		bytes[i - 2] ^= data[i];
	require(!file_write_at(fd, bytes, length, 0) && !ftruncate(fd, (off_t)length) &&
		!close(fd));
}

/* As from a row of the database, which may be damaged too. */
static void read_at(struct pack *pack, int64_t start, int64_t size, int64_t content)
{
	struct bytes copy = { 0 };
	struct error err;
	int ret = pack_read(pack, start, size, content, &copy, &err);

	require(ret ? ret == ERROR_DAMAGED_COPY && !copy.size : content > 0 && content <= RECORDS);
	require(ret ||
		(copy.size == copy_of(content - 1).size &&
		 !memcmp(copy.data, copy_of(content - 1).data, copy.size)));
	bytes_release(&copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *name = strndup((const char *)data, size);
	int64_t number, wild[3] = { 0 };
	struct error err;
	struct pack *pack;

	require(!pack_parse_name(name, &number) || number >= 0);
	free(name);
	if (!*folder) {
		scratch_folder(folder);
		require(!atexit(remove_folder) && !pack_path(path, folder, 1, &err));
	}
	write_damaged(data, size);
	if (pack_open(&pack, folder, 1, &design, false, &err))
		return 0;
	for (int64_t i = 0; i < RECORDS; i++)
		for (int64_t content = i; content <= i + 2; content++)
			read_at(pack, starts[i], (int64_t)copy_of(i).size, content);
	if (size >= sizeof(wild))
		memcpy(wild, data + size - sizeof(wild), sizeof(wild));
	read_at(pack, wild[0], wild[1], wild[2]);
	pack_close(pack);
	return 0;
}
