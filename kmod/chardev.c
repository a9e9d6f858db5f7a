// SPDX-License-Identifier: GPL-2.0
#include "chardev.h"

#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "device.h"
#include "events.h"
#include "stats.h"
#include "stream.h"

#define LISTING_LIMIT 1024

static int replace_extents(struct ndp_device *device, const struct inode *inode,
			   const struct ndpipe_registration *request,
			   const struct ndpipe_extent *extents)
{
	struct ndp_table *table = &device->table;
	sector_t size = bdev_nr_sectors(device->bdev);
	struct ndp_tag *tag;
	int ret = -ENOMEM;

	for (u32 i = 0; i < request->count; i++)
		if (!extents[i].sectors || extents[i].sector >= size ||
		    extents[i].sectors > size - extents[i].sector)
			return -ERANGE;

	spin_lock_irq(&table->lock);
	tag = ndp_table_get(table, inode, request->format);
	if (tag) {
		ndp_table_clear_extents(table, tag);
		for (u32 i = 0; i < request->count; i++)
			ndp_table_claim(table, tag, extents[i].sector,
					extents[i].sector + extents[i].sectors);
		ndp_table_trim(table);
		ret = 0;
	}
	spin_unlock_irq(&table->lock);
	return ret;
}

static int register_file(struct file *file, const struct ndpipe_registration *request)
{
	struct ndpipe_extent *extents;
	struct ndp_device *device;
	int ret;

	if (!(file->f_mode & FMODE_READ))
		return -EBADF;
	if (!S_ISREG(file_inode(file)->i_mode))
		return -EINVAL;
	extents = vmemdup_user(u64_to_user_ptr(request->extents),
			       array_size(request->count, sizeof(*extents)));
	if (IS_ERR(extents))
		return PTR_ERR(extents);

	rcu_read_lock();
	device = ndp_device_of(file_inode(file));
	ret = device ? replace_extents(device, file_inode(file), request, extents) : -ENODEV;
	rcu_read_unlock();
	kvfree(extents);
	return ret;
}

static int ioctl_register(const void __user *argument)
{
	struct ndpipe_registration request;
	struct file *file;
	int ret;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	if (request.reserved || request.format > NDPIPE_FORMAT_TIFF ||
	    request.count > NDPIPE_EXTENT_LIMIT)
		return -EINVAL;
	file = fget(request.fd);
	if (!file)
		return -EBADF;
	ret = register_file(file, &request);
	fput(file);
	return ret;
}

/* Sets @version to the tag's, and returns whether it is stale. */
static int visit_tag(struct ndp_table *table, struct ndpipe_version *version, bool acknowledge)
{
	struct ndp_tag *tag;
	int ret = -ENOENT;

	spin_lock_irq(&table->lock);
	tag = ndp_table_find(table, version->inode, version->generation);
	if (tag) {
		if (acknowledge && tag->version.sequence == version->sequence)
			ndp_table_mark_fresh(table, tag);
		*version = tag->version;
		ret = tag->stale;
	}
	spin_unlock_irq(&table->lock);
	return ret;
}

static int ioctl_tag(void __user *argument, bool acknowledge)
{
	struct ndpipe_version version;
	struct ndp_device *device;
	int ret;

	if (copy_from_user(&version, argument, sizeof(version)))
		return -EFAULT;
	rcu_read_lock();
	device = ndp_device_find(version.device);
	ret = device ? visit_tag(&device->table, &version, acknowledge) : -ENODEV;
	rcu_read_unlock();
	if (ret >= 0 && !acknowledge && copy_to_user(argument, &version, sizeof(version)))
		return -EFAULT;
	return ret;
}

/* The cursor counts buckets, and a bucket is listed whole or not at all. */
static int list_stale(struct ndp_table *table, struct ndpipe_listing *listing,
		      struct ndpipe_version *versions)
{
	u32 capacity = listing->count;

	for (listing->count = 0; listing->cursor < NDP_TABLE_BUCKETS; listing->cursor++) {
		struct hlist_head *bucket =
			&table->buckets[array_index_nospec(listing->cursor, NDP_TABLE_BUCKETS)];
		u32 count = listing->count;
		struct ndp_tag *tag;

		spin_lock_irq(&table->lock);
		hlist_for_each_entry(tag, bucket, by_inode)
			if (tag->stale && count++ < capacity)
				versions[count - 1] = tag->version;
		spin_unlock_irq(&table->lock);
		if (count > capacity)
			return listing->count ? 0 : -EOVERFLOW;
		listing->count = count;
	}
	return 0;
}

static int ioctl_list_stale(void __user *argument)
{
	struct ndpipe_version *versions;
	struct ndpipe_listing listing;
	struct ndp_device *device;
	int ret;

	if (copy_from_user(&listing, argument, sizeof(listing)))
		return -EFAULT;
	listing.count = min_t(u32, listing.count, LISTING_LIMIT);
	versions = kvcalloc(listing.count, sizeof(*versions), GFP_KERNEL);
	if (!versions)
		return -ENOMEM;

	rcu_read_lock();
	device = ndp_device_find(listing.device);
	ret = device ? list_stale(&device->table, &listing, versions) : -ENODEV;
	rcu_read_unlock();
	if (!ret &&
	    (copy_to_user(u64_to_user_ptr(listing.versions), versions,
			  listing.count * sizeof(*versions)) ||
	     copy_to_user(argument, &listing, sizeof(listing))))
		ret = -EFAULT;
	kvfree(versions);
	return ret;
}

static int ioctl_counters(void __user *argument)
{
	struct ndpipe_counters request;
	u64 __user *values;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	if (request.reserved)
		return -EINVAL;

	values = u64_to_user_ptr(request.values);
	request.count = min_t(u32, request.count, __NDPIPE_COUNT_END);
	for (u32 i = 0; i < request.count; i++)
		if (put_user(ndp_stats_total(i), values + i))
			return -EFAULT;
	return copy_to_user(argument, &request, sizeof(request)) ? -EFAULT : 0;
}

static long chardev_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	void __user *argument = (void __user *)address;

	switch (command) {
	case NDPIPE_IOC_REGISTER:
		return ioctl_register(argument);
	case NDPIPE_IOC_ACKNOWLEDGE:
		return ioctl_tag(argument, true);
	case NDPIPE_IOC_QUERY:
		return ioctl_tag(argument, false);
	case NDPIPE_IOC_LIST_STALE:
		return ioctl_list_stale(argument);
	case NDPIPE_IOC_COUNTERS:
		return ioctl_counters(argument);
	}
	return -ENOTTY;
}

static const struct file_operations chardev_fops = {
	.owner = THIS_MODULE,
	.open = stream_open,
	.read = ndp_events_read,
	.poll = ndp_events_poll,
	.unlocked_ioctl = chardev_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.uring_cmd = ndp_stream_command,
};

static struct miscdevice chardev = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &chardev_fops,
	.mode = 0600,
};

int ndp_chardev_init(void)
{
	return misc_register(&chardev);
}

void ndp_chardev_exit(void)
{
	misc_deregister(&chardev);
}
