// SPDX-License-Identifier: MIT
#include "module/tags.h"

#include <liburing.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/error.h"

#define SECTOR_SIZE 512

/* Extents that have no sectors of their own. */
#define NOT_ON_DISK (FIEMAP_EXTENT_UNKNOWN | FIEMAP_EXTENT_DATA_INLINE | FIEMAP_EXTENT_NOT_ALIGNED)

int tags_identify(int fd, struct ndpipe_version *version)
{
	long generation = 0; /* the kernel stores an int, whatever the request's name says */
	struct stat info;

	if (fstat(fd, &info) || ioctl(fd, FS_IOC_GETVERSION, &generation))
		return negative_errno();
	*version = (struct ndpipe_version){ .inode = info.st_ino, .device = info.st_dev };
	memcpy(&version->generation, &generation, sizeof(version->generation));
	return 0;
}

int tags_register(int module, int fd, enum ndpipe_format format)
{
	struct fiemap *map =
		malloc(sizeof(*map) + NDPIPE_EXTENT_LIMIT * sizeof(map->fm_extents[0]));
	struct ndpipe_extent extents[NDPIPE_EXTENT_LIMIT];
	struct ndpipe_registration request = { .extents = (uintptr_t)extents,
					       .fd = fd,
					       .format = format };
	int ret;

	if (!map)
		return -ENOMEM;
	*map = (struct fiemap){ .fm_length = FIEMAP_MAX_OFFSET,
				.fm_flags = FIEMAP_FLAG_SYNC,
				.fm_extent_count = NDPIPE_EXTENT_LIMIT };
	ret = ioctl(fd, FS_IOC_FIEMAP, map) ? negative_errno() : 0;
	for (size_t i = 0; !ret && i < map->fm_mapped_extents; i++) {
		const struct fiemap_extent *extent = &map->fm_extents[i];

		if (!(extent->fe_flags & NOT_ON_DISK))
			extents[request.count++] =
				(struct ndpipe_extent){ .sector = extent->fe_physical / SECTOR_SIZE,
							.sectors =
								extent->fe_length / SECTOR_SIZE };
	}
	free(map);
	if (!ret && ioctl(module, NDPIPE_IOC_REGISTER, &request))
		ret = negative_errno();
	return ret;
}

int tags_query(int module, struct ndpipe_version *version)
{
	int ret = ioctl(module, NDPIPE_IOC_QUERY, version);

	return ret < 0 ? negative_errno() : ret;
}

void tags_acknowledge(int module, const struct ndpipe_version *version)
{
	ioctl(module, NDPIPE_IOC_ACKNOWLEDGE, version);
}

int tags_visit_stale(int module, uint32_t device,
		     void (*visit)(void *context, const struct ndpipe_version *version),
		     void *context)
{
	struct ndpipe_version versions[1024];
	struct ndpipe_listing listing = { .versions = (uintptr_t)versions, .device = device };

	do {
		listing.count = ARRAY_SIZE(versions);
		if (ioctl(module, NDPIPE_IOC_LIST_STALE, &listing))
			return negative_errno();
		for (size_t i = 0; i < listing.count; i++)
			visit(context, &versions[i]);
	} while (listing.count);
	return 0;
}

int tags_read_counters(int module, uint64_t values[__NDPIPE_COUNT_END])
{
	struct ndpipe_counters request = { .values = (uintptr_t)values,
					   .count = __NDPIPE_COUNT_END };

	return ioctl(module, NDPIPE_IOC_COUNTERS, &request) ? negative_errno() : (int)request.count;
}

/* liburing 2.3 has no helper for this. The payload takes the last 16 bytes of an ordinary entry. */
void tags_prepare_reads(struct io_uring_sqe *sqe, int module, struct ndpipe_read *reads,
			uint32_t count)
{
	struct ndpipe_batch batch = { .reads = (uintptr_t)reads, .count = count };

	*sqe = (struct io_uring_sqe){ .opcode = IORING_OP_URING_CMD, .fd = module };
	sqe->cmd_op = NDPIPE_URING_READ;
	sqe->uring_cmd_flags = IORING_URING_CMD_FIXED;
	memcpy((char *)sqe + offsetof(struct io_uring_sqe, cmd), &batch, sizeof(batch));
}
