/* SPDX-License-Identifier: GPL-2.0 */
/* The tap: watches every write that is submitted to an attached device, and never changes one. */
#ifndef _NDPIPE_TAP_H
#define _NDPIPE_TAP_H

int ndp_tap_init(void);
void ndp_tap_exit(void);

#endif /* _NDPIPE_TAP_H */
