/* SPDX-License-Identifier: GPL-2.0 */
/* /dev/ndpipe. Whoever may open it sees events and tags, so udev gives it to the agent's group. */
#ifndef _NDPIPE_CHARDEV_H
#define _NDPIPE_CHARDEV_H

int ndp_chardev_init(void);
void ndp_chardev_exit(void);

#endif /* _NDPIPE_CHARDEV_H */
