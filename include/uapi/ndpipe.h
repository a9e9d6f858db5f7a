/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The interface of ndpipe.ko, which Documentation/abi.md explains. Fields called "reserved" must
 * be zero. Device numbers are encoded as stat() gives them, and a sector is 512 bytes, counted
 * from the start of the attached device.
 */
#ifndef _UAPI_NDPIPE_H
#define _UAPI_NDPIPE_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define NDPIPE_DEVICE_PATH "/dev/ndpipe"

enum ndpipe_format {
	NDPIPE_FORMAT_UNKNOWN,
	NDPIPE_FORMAT_JPEG,
	NDPIPE_FORMAT_PNG,
	NDPIPE_FORMAT_WEBP,
	NDPIPE_FORMAT_HEIF,
	NDPIPE_FORMAT_TIFF,
};

/* One version of one file. Every write to it gives it a higher @sequence. */
struct ndpipe_version {
	__u64 sequence;
	__u64 inode;
	__u32 generation;
	__u32 device;
};

enum ndpipe_event_type {
	NDPIPE_EVENT_WRITTEN = 1, /* a photo was written, or one of its extents was */
	NDPIPE_EVENT_SIGHTED, /* a direct write to @device began with a photo's signature */
	NDPIPE_EVENT_LOST, /* events, or stale tags, were dropped */
	NDPIPE_EVENT_ATTACHED,
	NDPIPE_EVENT_DETACHED,
};

/* What read() returns. Readers must pass over types that they do not know. */
struct ndpipe_event {
	struct ndpipe_version version;
	__u16 type;
	__u16 format;
	__u32 reserved;
};

#define NDPIPE_READ_BUFFERED (1 << 0) /* the bytes came through the page cache */
#define NDPIPE_READ_TAGGED (1 << 1) /* writes were watched for, and @version is set */

struct ndpipe_read {
	__s32 fd;
	__u32 length;
	__u64 offset;
	__u64 address; /* within the command's registered buffer */

	/* Filled in by the module. */
	__s32 result; /* bytes read, or a negative errno: ESTALE if it was written meanwhile */
	__u32 flags;
	struct ndpipe_version version;
};

#define NDPIPE_BATCH_LIMIT 256

/* The payload of the io_uring command NDPIPE_URING_READ. */
struct ndpipe_batch {
	__u64 reads; /* the address of an array of struct ndpipe_read */
	__u32 count;
	__u32 reserved;
};

struct ndpipe_extent {
	__u64 sector;
	__u64 sectors;
};

#define NDPIPE_EXTENT_LIMIT 4096

/* Tag a photo that was there before the module looked, or correct its extents. */
struct ndpipe_registration {
	__u64 extents; /* the address of an array of struct ndpipe_extent */
	__u32 count;
	__s32 fd;
	__u32 format;
	__u32 reserved;
};

/* Lists the stale tags, a few at a time. */
struct ndpipe_listing {
	__u64 versions; /* the address of an array of struct ndpipe_version */
	__u64 cursor; /* 0 at first; afterwards, what the last call left here */
	__u32 device;
	__u32 count; /* the array's size; afterwards, how many it holds: 0 at the end */
};

/* Since the module was loaded. Later versions may add more at the end. */
enum ndpipe_counter {
	NDPIPE_COUNT_WRITES,
	NDPIPE_COUNT_TAGS_MADE,
	NDPIPE_COUNT_TAGS_FREED,
	NDPIPE_COUNT_TAGS_EVICTED,
	NDPIPE_COUNT_EXTENTS_MADE,
	NDPIPE_COUNT_EXTENTS_FREED,
	NDPIPE_COUNT_ALLOCATION_FAILURES,
	NDPIPE_COUNT_EVENTS,
	NDPIPE_COUNT_EVENTS_LOST,
	NDPIPE_COUNT_READS,
	NDPIPE_COUNT_READS_STALE,
	NDPIPE_COUNT_READS_FAILED,
	NDPIPE_COUNT_BYTES_DIRECT,
	NDPIPE_COUNT_BYTES_BUFFERED,
	__NDPIPE_COUNT_END
};

struct ndpipe_counters {
	__u64 values; /* the address of an array of __u64, by enum ndpipe_counter */
	__u32 count; /* the array's size; afterwards, how many it holds */
	__u32 reserved;
};

#define NDPIPE_IOC_MAGIC 0xbd
#define NDPIPE_URING_READ _IOWR(NDPIPE_IOC_MAGIC, 0, struct ndpipe_batch)
#define NDPIPE_IOC_REGISTER _IOW(NDPIPE_IOC_MAGIC, 1, struct ndpipe_registration)
#define NDPIPE_IOC_ACKNOWLEDGE _IOW(NDPIPE_IOC_MAGIC, 2, struct ndpipe_version)
#define NDPIPE_IOC_QUERY _IOWR(NDPIPE_IOC_MAGIC, 3, struct ndpipe_version)
#define NDPIPE_IOC_LIST_STALE _IOWR(NDPIPE_IOC_MAGIC, 4, struct ndpipe_listing)
#define NDPIPE_IOC_COUNTERS _IOWR(NDPIPE_IOC_MAGIC, 5, struct ndpipe_counters)

#define NDPIPE_GENL_NAME "ndpipe"
#define NDPIPE_GENL_VERSION 1
#define NDPIPE_GENL_GROUP "changes"

#define NDPIPE_NAME_SIZE 64 /* with its NUL */
#define NDPIPE_PEER_LIMIT 10000

/* Each change is multicast under the number of the command that makes it. */
enum ndpipe_command {
	NDPIPE_CMD_UNSPEC,
	NDPIPE_CMD_GET_NODE,
	NDPIPE_CMD_SET_NODE,
	NDPIPE_CMD_GET_DEVICES, /* a dump */
	NDPIPE_CMD_ATTACH,
	NDPIPE_CMD_DETACH,
	NDPIPE_CMD_GET_PEERS, /* a dump */
	NDPIPE_CMD_ADD_PEER,
	NDPIPE_CMD_REMOVE_PEER,
};

enum ndpipe_attribute {
	NDPIPE_A_UNSPEC,
	NDPIPE_A_NAME, /* string: of the node, a peer or a device */
	NDPIPE_A_ROLE, /* u32: enum ndpipe_role */
	NDPIPE_A_DEVICE, /* u32 */
	NDPIPE_A_TAGS, /* u32 */
	NDPIPE_A_STALE_TAGS, /* u32 */
	NDPIPE_A_TABLE_KIB, /* u32 */
	NDPIPE_A_ADDRESS, /* struct sockaddr_in or sockaddr_in6 */
	NDPIPE_A_TRANSPORT, /* u32: enum ndpipe_transport */
	__NDPIPE_A_END
};

#define NDPIPE_A_MAX (__NDPIPE_A_END - 1)

enum ndpipe_role {
	NDPIPE_ROLE_UNSET,
	NDPIPE_ROLE_STORE,
	NDPIPE_ROLE_TUNER,
	NDPIPE_ROLE_BOTH,
};

enum ndpipe_transport {
	NDPIPE_TRANSPORT_AUTO,
	NDPIPE_TRANSPORT_TCP,
	NDPIPE_TRANSPORT_RDMA,
};

#endif /* _UAPI_NDPIPE_H */
