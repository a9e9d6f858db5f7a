// SPDX-License-Identifier: MIT
#include "catalog/files/record_file.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/text.h"

#define HEADER_SIZE_LIMIT 256

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the stored formats are little-endian");

/* Returns whether the header had that checksum already. */
static bool set_checksum(uint8_t *header, size_t size)
{
	size_t covered = size - sizeof(uint64_t);
	uint64_t checksum = XXH3_64bits(header, covered);
	bool same = !memcmp(header + covered, &checksum, sizeof(checksum));

	memcpy(header + covered, &checksum, sizeof(checksum));
	return same;
}

int record_file_open(struct record_file *file, void *header, size_t header_size, bool writable,
		     struct error *err)
{
	uint8_t found[HEADER_SIZE_LIMIT] = { 0 };
	struct record_file_start start;
	char folder[PATH_MAX];

	set_checksum(header, header_size);
	file->header_size = header_size;
	file->fd = open(file->path, O_CLOEXEC | (writable ? O_RDWR | O_CREAT : O_RDONLY), 0600);
	if (file->fd < 0)
		return errno == ENOENT && !writable ? 0 : error_errno(err, "%s", file->path);

	file_read_at(file->fd, found, header_size, 0);
	file->header_damaged = memcmp(found, header, header_size) != 0;
	memcpy(&start, found, sizeof(start));
	if (start.version > RECORD_FILE_VERSION && set_checksum(found, header_size))
		return error_set(err, -ENOTSUP,
				 "%s has format %u, newer than this program's %d: upgrade NDPipe",
				 file->path, start.version, RECORD_FILE_VERSION);
	if (!file->header_damaged || !writable)
		return 0;
	text_copy(folder, file->path);
	path_to_parent(folder);
	file_copy_access(file->fd, folder);
	return record_file_write(file, header, header_size, 0, err);
}

void record_file_close(struct record_file *file)
{
	if (file->fd >= 0)
		close(file->fd);
}

int record_file_write(struct record_file *file, const void *data, size_t size, off_t offset,
		      struct error *err)
{
	int ret = file_write_at(file->fd, data, size, offset);

	/* The first record counts too: whoever made the file may have died before syncing it. */
	file->new_name |= offset <= (off_t)file->header_size;
	file->dirty = true;
	return ret ? error_code(err, ret, "cannot write %s", file->path) : 0;
}

int record_file_sync(struct record_file *file, struct error *err)
{
	char folder[PATH_MAX];

	if (!file->dirty)
		return 0;
	if (fdatasync(file->fd))
		return error_errno(err, "cannot write %s", file->path);
	/* Its folder may be new too. */
	text_copy(folder, file->path);
	for (int up = 0; file->new_name && up < 2 && path_to_parent(folder); up++) {
		int ret = file_sync_folder(folder, err);

		if (ret)
			return ret;
	}
	file->dirty = false;
	file->new_name = false;
	return 0;
}

static int trim_file(const char *folder, const char *name, int64_t size, struct error *err)
{
	char path[PATH_MAX];
	int fd, ret = path_format(path, err, "%s/%s", folder, name);

	if (ret)
		return ret;
	if (!size)
		return unlink(path) ? error_errno(err, "cannot shorten %s", path) : 0;
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return error_errno(err, "cannot shorten %s", path);
	if (lseek(fd, 0, SEEK_END) > size && (ftruncate(fd, size) || fsync(fd)))
		ret = error_errno(err, "cannot shorten %s", path);
	close(fd);
	return ret;
}

int record_files_trim(const char *folder, record_file_sizer *sizer, void *context,
		      struct error *err)
{
	struct word_list names = { 0 };
	int ret = file_list_folder(&names, folder, "*", err);

	for (size_t i = 0; !ret && i < names.count; i++) {
		int64_t size;

		ret = sizer(context, names.words[i], &size, err);
		if (ret > 0)
			ret = trim_file(folder, names.words[i], size, err);
	}
	if (!ret && names.count)
		ret = file_sync_folder(folder, err);
	word_list_release(&names);
	return ret;
}
