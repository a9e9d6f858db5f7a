// SPDX-License-Identifier: GPL-2.0
#include <linux/module.h>

#include "chardev.h"
#include "device.h"
#include "events.h"
#include "netlink.h"
#include "node.h"
#include "stats.h"
#include "tap.h"

static int __init ndp_init(void)
{
	int ret;

	ndp_stats_init();
	ret = ndp_table_caches_init();
	if (ret)
		goto err_stats;
	ret = ndp_events_init();
	if (ret)
		goto err_caches;
	ret = ndp_tap_init();
	if (ret)
		goto err_events;
	ret = ndp_netlink_init();
	if (ret)
		goto err_tap;

	/*
	 * This comes last: udev attaches devices as soon as the character device appears, and it
	 * cannot be taken back once somebody has opened it.
	 */
	ret = ndp_chardev_init();
	if (ret)
		goto err_netlink;
	return 0;

err_netlink:
	ndp_netlink_exit();
	ndp_devices_exit();
	ndp_node_exit();
err_tap:
	ndp_tap_exit();
err_events:
	ndp_events_exit();
err_caches:
	ndp_table_caches_exit();
err_stats:
	ndp_stats_exit();
	return ret;
}

static void __exit ndp_exit(void)
{
	ndp_chardev_exit();
	ndp_netlink_exit();
	ndp_devices_exit();
	ndp_node_exit();
	ndp_tap_exit();
	ndp_events_exit();
	ndp_table_caches_exit();
	ndp_stats_exit();
}

module_init(ndp_init);
module_exit(ndp_exit);

MODULE_DESCRIPTION("Tags photos as they are written, and streams them to the NDPipe agent");
MODULE_LICENSE("GPL");
