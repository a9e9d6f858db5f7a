/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between the kernels that the module builds for: 6.1 and 6.12. */
#ifndef _NDPIPE_COMPAT_H
#define _NDPIPE_COMPAT_H

#include <linux/blkdev.h>
#include <linux/file.h>
#include <linux/io_uring.h>
#include <linux/version.h>

#ifdef CONFIG_PREEMPT_RT
#error "The tap takes spinlocks with preemption off, which PREEMPT_RT forbids."
#endif

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 12, 0)

#include <linux/io_uring/cmd.h>

static inline const void *ndp_command_payload(const struct io_uring_cmd *command)
{
	return io_uring_sqe_cmd(command->sqe);
}

/* Pin a block device in memory. It is not left open, so it can still be removed. */
static inline struct block_device *ndp_bdev_get(dev_t number)
{
	struct file *file = bdev_file_open_by_dev(number, BLK_OPEN_READ, NULL, NULL);
	struct block_device *bdev;

	if (IS_ERR(file))
		return ERR_CAST(file);
	bdev = file_bdev(file);
	get_device(&bdev->bd_device);
	fput(file);
	return bdev;
}

#else

static inline const void *ndp_command_payload(const struct io_uring_cmd *command)
{
	return command->cmd;
}

static inline struct block_device *ndp_bdev_get(dev_t number)
{
	struct block_device *bdev = blkdev_get_by_dev(number, FMODE_READ, NULL);

	if (IS_ERR(bdev))
		return bdev;
	get_device(&bdev->bd_device);
	blkdev_put(bdev, FMODE_READ);
	return bdev;
}

#endif

static inline void ndp_bdev_put(struct block_device *bdev)
{
	put_device(&bdev->bd_device);
}

#endif /* _NDPIPE_COMPAT_H */
