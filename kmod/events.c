// SPDX-License-Identifier: GPL-2.0
#include "events.h"

#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "stats.h"

#define RING_SLOTS 65536

static unsigned int ring_events = 16384;

static int set_ring_events(const char *text, const struct kernel_param *parameter)
{
	return param_set_uint_minmax(text, parameter, 1, RING_SLOTS);
}

static const struct kernel_param_ops ring_events_ops = {
	.set = set_ring_events,
	.get = param_get_uint,
};
module_param_cb(ring_events, &ring_events_ops, &ring_events, 0644);
MODULE_PARM_DESC(ring_events, "Unread events to hold before dropping new ones (1 to 65536)");

static struct ndpipe_event *ring;
static DECLARE_WAIT_QUEUE_HEAD(readers);

/* Guards the three below. It nests inside a table's lock. */
static DEFINE_SPINLOCK(ring_lock);
static u64 posted, taken;
static bool lost;

static bool readable(void)
{
	return READ_ONCE(lost) || READ_ONCE(posted) != READ_ONCE(taken);
}

/* With no @event, or no room for it, record a loss. Readers sleep only on an empty ring. */
static void enqueue(const struct ndpipe_event *event, u64 *ticket)
{
	unsigned long flags;
	bool was_empty;

	spin_lock_irqsave(&ring_lock, flags);
	was_empty = !readable();
	if (event && posted - taken < READ_ONCE(ring_events)) {
		ring[posted++ % RING_SLOTS] = *event;
		if (ticket)
			*ticket = posted;
		ndp_stats_count(NDPIPE_COUNT_EVENTS);
	} else {
		lost = true;
		ndp_stats_count(NDPIPE_COUNT_EVENTS_LOST);
	}
	spin_unlock_irqrestore(&ring_lock, flags);

	if (was_empty)
		wake_up_interruptible(&readers);
}

void ndp_events_lose(void)
{
	enqueue(NULL, NULL);
}

void ndp_events_post(const struct ndpipe_event *event, u64 *ticket)
{
	/* Whoever has taken the event by now looks at its subject only after we unlock that. */
	if (!ticket || *ticket <= READ_ONCE(taken))
		enqueue(event, ticket);
}

/* A loss comes first: a reader that is never idle must still hear of it. */
static bool take(struct ndpipe_event *event)
{
	bool found;

	spin_lock_irq(&ring_lock);
	found = readable();
	if (lost)
		*event = (struct ndpipe_event){ .type = NDPIPE_EVENT_LOST };
	else if (found)
		*event = ring[taken++ % RING_SLOTS];
	lost = false;
	spin_unlock_irq(&ring_lock);
	return found;
}

ssize_t ndp_events_read(struct file *file, char __user *buffer, size_t size, loff_t *offset)
{
	struct ndpipe_event event;
	ssize_t done = 0;

	if (size < sizeof(event))
		return -EINVAL;
	while (size - done >= sizeof(event)) {
		if (take(&event)) {
			if (copy_to_user(buffer + done, &event, sizeof(event))) {
				ndp_events_lose();
				return done ?: -EFAULT;
			}
			done += sizeof(event);
		} else if (done || (file->f_flags & O_NONBLOCK)) {
			break;
		} else if (wait_event_interruptible(readers, readable())) {
			return -ERESTARTSYS;
		}
	}
	return done ?: -EAGAIN;
}

__poll_t ndp_events_poll(struct file *file, poll_table *wait)
{
	poll_wait(file, &readers, wait);
	return readable() ? EPOLLIN | EPOLLRDNORM : 0;
}

int ndp_events_init(void)
{
	ring = kvcalloc(RING_SLOTS, sizeof(*ring), GFP_KERNEL);
	return ring ? 0 : -ENOMEM;
}

void ndp_events_exit(void)
{
	kvfree(ring);
}
