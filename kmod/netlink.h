/* SPDX-License-Identifier: GPL-2.0 */
/* The generic netlink family. Anybody may look; changes need CAP_SYS_ADMIN. */
#ifndef _NDPIPE_NETLINK_H
#define _NDPIPE_NETLINK_H

int ndp_netlink_init(void);
void ndp_netlink_exit(void);

#endif /* _NDPIPE_NETLINK_H */
