// SPDX-License-Identifier: GPL-2.0
/*
 * Reads go through the caller's own open file, so opening it was the permission check, and the
 * filesystem deals with holes, dirty pages, encryption and sharing. Reading a tag's sectors
 * would get all of those wrong. This is no faster than O_DIRECT: what it adds is knowing whether
 * the photo was written meanwhile.
 */
#include "stream.h"

#include <linux/pagemap.h>
#include <linux/uaccess.h>
#include <linux/uio.h>

#include "compat.h"
#include "device.h"
#include "stats.h"

/* All zero if the file has no tag. */
static struct ndpipe_version current_version(const struct inode *inode)
{
	struct ndpipe_version version = {};
	struct ndp_device *device;
	struct ndp_tag *tag;

	rcu_read_lock();
	device = ndp_device_of(inode);
	if (device) {
		spin_lock_irq(&device->table.lock);
		tag = ndp_table_find(&device->table, inode->i_ino, inode->i_generation);
		if (tag)
			version = tag->version;
		spin_unlock_irq(&device->table.lock);
	}
	rcu_read_unlock();
	return version;
}

static ssize_t read_directly(struct file *file, struct ndpipe_read *read, struct iov_iter *iter)
{
	struct kiocb kiocb;
	ssize_t ret;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_pos = read->offset;
	if (file->f_mode & FMODE_CAN_ODIRECT)
		kiocb.ki_flags |= IOCB_DIRECT;
	ret = vfs_iocb_iter_read(file, &kiocb, iter);

	/* ext4 clears the flag when it falls back to the page cache. */
	if (!(kiocb.ki_flags & IOCB_DIRECT))
		read->flags |= NDPIPE_READ_BUFFERED;
	if (ret > 0)
		ndp_stats_add(kiocb.ki_flags & IOCB_DIRECT ? NDPIPE_COUNT_BYTES_DIRECT :
							     NDPIPE_COUNT_BYTES_BUFFERED,
			      ret);
	return ret;
}

/*
 * The tap sees a write when it is submitted, not when it lands, so the order matters. Flush
 * first, or the read's own flush would look like a change. Then take the version: any write
 * that it does not cover will raise it. Then wait for the writes that it does cover to land.
 */
static ssize_t read_unchanged(struct file *file, struct ndpipe_read *read, struct iov_iter *iter)
{
	struct inode *inode = file_inode(file);
	ssize_t ret;

	ret = filemap_write_and_wait(file->f_mapping);
	if (ret)
		return ret;
	read->version = current_version(inode);
	if (read->version.sequence)
		read->flags |= NDPIPE_READ_TAGGED;
	inode_dio_wait(inode);
	filemap_fdatawait_keep_errors(file->f_mapping);

	ret = read_directly(file, read, iter);
	if (ret < 0)
		return ret;
	if (mapping_tagged(file->f_mapping, PAGECACHE_TAG_DIRTY) ||
	    current_version(inode).sequence != read->version.sequence)
		return -ESTALE;
	return ret;
}

static ssize_t read_one(struct io_uring_cmd *command, struct ndpipe_read *read)
{
	struct iov_iter iter;
	struct file *file;
	ssize_t ret;

	if (!read->length || read->length > MAX_RW_COUNT || read->offset > LLONG_MAX)
		return -EINVAL;
	ret = io_uring_cmd_import_fixed(read->address, read->length, READ, &iter, command);
	if (ret)
		return ret;
	file = fget(read->fd);
	if (!file)
		return -EBADF;
	if (!(file->f_mode & FMODE_READ))
		ret = -EBADF;
	else if (!S_ISREG(file_inode(file)->i_mode))
		ret = -EINVAL;
	else
		ret = read_unchanged(file, read, &iter);
	fput(file);
	return ret;
}

static int serve(struct io_uring_cmd *command, struct ndpipe_read __user *slot)
{
	u64 start_ns = ktime_get_ns();
	struct ndpipe_read read;

	if (copy_from_user(&read, slot, sizeof(read)))
		return -EFAULT;
	read.flags = 0;
	read.version = (struct ndpipe_version){};
	read.result = read_one(command, &read);

	ndp_stats_count(NDPIPE_COUNT_READS);
	if (read.result < 0)
		ndp_stats_count(read.result == -ESTALE ? NDPIPE_COUNT_READS_STALE :
							 NDPIPE_COUNT_READS_FAILED);
	ndp_stats_time(NDP_READ_LATENCY, start_ns);
	return copy_to_user(slot, &read, sizeof(read)) ? -EFAULT : 0;
}

/* Linux 6.1 cannot cancel a command, so this one is never parked: it runs in io_uring's worker. */
int ndp_stream_command(struct io_uring_cmd *command, unsigned int issue_flags)
{
	const struct ndpipe_batch *payload = ndp_command_payload(command);
	struct ndpipe_read __user *reads = u64_to_user_ptr(READ_ONCE(payload->reads));
	u32 count = READ_ONCE(payload->count);

	if (command->cmd_op != NDPIPE_URING_READ)
		return -ENOTTY;
	if (!(command->flags & IORING_URING_CMD_FIXED) || READ_ONCE(payload->reserved) ||
	    count > NDPIPE_BATCH_LIMIT)
		return -EINVAL;
	if (issue_flags & IO_URING_F_IOPOLL)
		return -EOPNOTSUPP;
	if (issue_flags & IO_URING_F_NONBLOCK)
		return -EAGAIN;

	for (u32 i = 0; i < count; i++) {
		int ret = fatal_signal_pending(current) ? -EINTR : serve(command, &reads[i]);

		if (ret)
			return ret;
	}
	return 0; /* 6.1 never completes a command that returns more */
}
