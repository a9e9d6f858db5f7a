// SPDX-License-Identifier: GPL-2.0
#include "device.h"

#include <linux/debugfs.h>
#include <linux/rculist.h>
#include <linux/seq_file.h>
#include <linux/slab.h>

#include "compat.h"
#include "events.h"
#include "stats.h"

/* The block layer tells only a device's exclusive holder of its removal, so we have to look. */
#define REAP_INTERVAL (2 * HZ)

LIST_HEAD(ndp_devices);
DEFINE_MUTEX(ndp_devices_lock);
static ndp_device_listener *listener;

static void reap(struct work_struct *work);
static DECLARE_DELAYED_WORK(reaper, reap);

/* debugfs shows a table a bucket at a time, so that writes never wait long for its lock. */
static void *tags_start(struct seq_file *seq, loff_t *position)
{
	struct ndp_table *table = seq->private;

	return *position < NDP_TABLE_BUCKETS ? &table->buckets[*position] : NULL;
}

static void *tags_next(struct seq_file *seq, void *bucket, loff_t *position)
{
	++*position;
	return tags_start(seq, position);
}

static void tags_stop(struct seq_file *seq, void *bucket)
{
}

static int tags_show(struct seq_file *seq, void *bucket)
{
	static const char *const formats[] = { "unknown", "jpeg", "png", "webp", "heif", "tiff" };
	struct ndp_table *table = seq->private;
	struct ndp_extent *extent;
	struct ndp_tag *tag;

	spin_lock_irq(&table->lock);
	hlist_for_each_entry(tag, (struct hlist_head *)bucket, by_inode) {
		seq_printf(seq, "%llu %u %llu %s %s", tag->version.inode, tag->version.generation,
			   tag->version.sequence, formats[tag->format],
			   tag->stale ? "stale" : "fresh");
		list_for_each_entry(extent, &tag->extents, of_tag)
			seq_printf(seq, " %llu+%llu", extent->start, extent->end - extent->start);
		seq_putc(seq, '\n');
	}
	spin_unlock_irq(&table->lock);
	return 0;
}

static const struct seq_operations tags_sops = {
	.start = tags_start,
	.next = tags_next,
	.stop = tags_stop,
	.show = tags_show,
};
DEFINE_SEQ_ATTRIBUTE(tags);

struct ndp_device *ndp_device_find(u32 number)
{
	struct ndp_device *device;

	list_for_each_entry_rcu(device, &ndp_devices, link, lockdep_is_held(&ndp_devices_lock))
		if (device->table.device == number)
			return device;
	return NULL;
}

struct ndp_device *ndp_device_of(const struct inode *inode)
{
	struct ndp_device *device = ndp_device_find(new_encode_dev(inode->i_sb->s_dev));

	return device && device->bdev == inode->i_sb->s_bdev ? device : NULL;
}

static void announce(struct ndp_device *device, u8 command)
{
	struct ndpipe_event event = {
		.version.device = device->table.device,
		.type = command == NDPIPE_CMD_ATTACH ? NDPIPE_EVENT_ATTACHED :
						       NDPIPE_EVENT_DETACHED,
	};

	ndp_events_post(&event, NULL);
	if (listener)
		listener(device, command);
}

static void remove_device(struct ndp_device *device)
{
	list_del_rcu(&device->link);
	debugfs_remove(device->debugfs);
	synchronize_rcu();
	announce(device, NDPIPE_CMD_DETACH);
	ndp_table_destroy(&device->table);
	ndp_bdev_put(device->bdev);
	kfree(device);
}

static void remove_dead_devices(void)
{
	struct ndp_device *device, *next;

	list_for_each_entry_safe(device, next, &ndp_devices, link)
		if (!device_is_registered(&device->bdev->bd_device))
			remove_device(device);
}

static void reap(struct work_struct *work)
{
	mutex_lock(&ndp_devices_lock);
	remove_dead_devices();
	if (!list_empty(&ndp_devices))
		schedule_delayed_work(&reaper, round_jiffies_relative(REAP_INTERVAL));
	mutex_unlock(&ndp_devices_lock);
}

/* Takes over the reference to @bdev if it succeeds. */
static int add_device(struct block_device *bdev, struct netlink_ext_ack *extack)
{
	u32 number = new_encode_dev(bdev->bd_dev);
	struct ndp_device *device;

	/* The number may be that of a device which has only just gone. */
	remove_dead_devices();
	if (ndp_device_find(number)) {
		NL_SET_ERR_MSG(extack, "the device is attached already");
		return -EEXIST;
	}
	device = kzalloc(sizeof(*device), GFP_KERNEL);
	if (!device || ndp_table_init(&device->table, number)) {
		kfree(device);
		return -ENOMEM;
	}
	device->bdev = bdev;
	strscpy(device->name, dev_name(&bdev->bd_device), sizeof(device->name));
	device->debugfs = debugfs_create_dir(device->name, ndp_debugfs);
	debugfs_create_file("tags", 0400, device->debugfs, &device->table, &tags_fops);
	list_add_tail_rcu(&device->link, &ndp_devices);
	announce(device, NDPIPE_CMD_ATTACH);
	schedule_delayed_work(&reaper, REAP_INTERVAL);
	return 0;
}

int ndp_device_attach(u32 number, struct netlink_ext_ack *extack)
{
	struct block_device *bdev = ndp_bdev_get(new_decode_dev(number));
	int ret;

	if (IS_ERR(bdev)) {
		NL_SET_ERR_MSG(extack, "the block device cannot be opened");
		return PTR_ERR(bdev);
	}
	mutex_lock(&ndp_devices_lock);
	ret = add_device(bdev, extack);
	mutex_unlock(&ndp_devices_lock);
	if (ret)
		ndp_bdev_put(bdev);
	return ret;
}

int ndp_device_detach(u32 number, struct netlink_ext_ack *extack)
{
	struct ndp_device *device;
	int ret = 0;

	mutex_lock(&ndp_devices_lock);
	device = ndp_device_find(number);
	if (device) {
		remove_device(device);
	} else {
		NL_SET_ERR_MSG(extack, "the device is not attached");
		ret = -ENODEV;
	}
	mutex_unlock(&ndp_devices_lock);
	return ret;
}

void ndp_devices_listen(ndp_device_listener *new_listener)
{
	mutex_lock(&ndp_devices_lock);
	listener = new_listener;
	mutex_unlock(&ndp_devices_lock);
}

void ndp_devices_exit(void)
{
	cancel_delayed_work_sync(&reaper);
	while (!list_empty(&ndp_devices))
		remove_device(list_first_entry(&ndp_devices, struct ndp_device, link));
}
