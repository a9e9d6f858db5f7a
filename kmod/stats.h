/* SPDX-License-Identifier: GPL-2.0 */
/* Counters and latency histograms, in debugfs. They may be updated from any context. */
#ifndef _NDPIPE_STATS_H
#define _NDPIPE_STATS_H

#include <linux/percpu.h>

enum ndp_counter {
	NDP_WRITES,
	NDP_TAGS_MADE,
	NDP_TAGS_FREED,
	NDP_TAGS_EVICTED,
	NDP_EXTENTS_MADE,
	NDP_EXTENTS_FREED,
	NDP_ALLOCATION_FAILURES,
	NDP_EVENTS,
	NDP_EVENTS_LOST,
	NDP_READS,
	NDP_READS_STALE,
	NDP_READS_FAILED,
	NDP_BYTES_DIRECT,
	NDP_BYTES_BUFFERED,
	NDP_COUNTERS
};

enum ndp_histogram {
	NDP_TAP_LATENCY,
	NDP_READ_LATENCY,
	NDP_HISTOGRAMS
};

/* Bucket N holds times below 2^N ns; the last also holds all longer ones. */
#define NDP_BUCKETS 36

struct ndp_stats {
	u64 counters[NDP_COUNTERS];
	u64 histograms[NDP_HISTOGRAMS][NDP_BUCKETS];
};

DECLARE_PER_CPU(struct ndp_stats, ndp_stats);
extern struct dentry *ndp_debugfs;

#define ndp_stats_add(counter, amount) this_cpu_add(ndp_stats.counters[counter], amount)
#define ndp_stats_count(counter) ndp_stats_add(counter, 1)

void ndp_stats_time(enum ndp_histogram histogram, u64 start_ns);

void ndp_stats_init(void);
void ndp_stats_exit(void);

#endif /* _NDPIPE_STATS_H */
