/* SPDX-License-Identifier: GPL-2.0 */
/* The ring of events. Producers may be in any context. Each event goes to just one reader. */
#ifndef _NDPIPE_EVENTS_H
#define _NDPIPE_EVENTS_H

#include <linux/fs.h>
#include <linux/poll.h>

#include "uapi/ndpipe.h"

/*
 * With a @ticket, which starts as zero and is guarded by the subject's lock, nothing is added
 * while the subject's last event is still unread: a photo written in many pieces takes one slot.
 */
void ndp_events_post(const struct ndpipe_event *event, u64 *ticket);

/* Have readers told that they have missed something. */
void ndp_events_lose(void);

ssize_t ndp_events_read(struct file *file, char __user *buffer, size_t size, loff_t *offset);
__poll_t ndp_events_poll(struct file *file, poll_table *wait);

int ndp_events_init(void);
void ndp_events_exit(void);

#endif /* _NDPIPE_EVENTS_H */
