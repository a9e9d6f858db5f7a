/* SPDX-License-Identifier: GPL-2.0 */
/* The attached block devices. */
#ifndef _NDPIPE_DEVICE_H
#define _NDPIPE_DEVICE_H

#include <linux/blkdev.h>
#include <linux/netlink.h>

#include "table.h"

struct ndp_device {
	struct list_head link;
	struct block_device *bdev; /* pinned, but not open */
	char name[BDEVNAME_SIZE];
	struct dentry *debugfs;
	struct ndp_table table;
	u64 sighting_ticket; /* see ndp_events_post() */
};

/* Changed under the mutex. Read under it or under RCU, which also keeps a device alive. */
extern struct list_head ndp_devices;
extern struct mutex ndp_devices_lock;

/* @number is encoded as in the ABI. Under the mutex or RCU. */
struct ndp_device *ndp_device_find(u32 number);

/* The device that holds @inode's filesystem. Under RCU. */
struct ndp_device *ndp_device_of(const struct inode *inode);

int ndp_device_attach(u32 number, struct netlink_ext_ack *extack);
int ndp_device_detach(u32 number, struct netlink_ext_ack *extack);

/* Called under the mutex, with NDPIPE_CMD_ATTACH or NDPIPE_CMD_DETACH. */
typedef void ndp_device_listener(struct ndp_device *device, u8 command);

/* NULL for none. */
void ndp_devices_listen(ndp_device_listener *listener);

/* Detaches everything. Nothing else may be attaching or detaching by then. */
void ndp_devices_exit(void);

#endif /* _NDPIPE_DEVICE_H */
