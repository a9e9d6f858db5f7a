/* SPDX-License-Identifier: GPL-2.0 */
/* Counters and latency histograms, in debugfs. They may be updated from any context. */
#ifndef _NDPIPE_STATS_H
#define _NDPIPE_STATS_H

#include <linux/percpu.h>

#include "uapi/ndpipe.h"

enum ndp_histogram {
	NDP_TAP_LATENCY,
	NDP_READ_LATENCY,
	NDP_HISTOGRAMS
};

/* Bucket N holds times below 2^N ns; the last also holds all longer ones. */
#define NDP_BUCKETS 36

struct ndp_stats {
	u64 counters[__NDPIPE_COUNT_END];
	u64 histograms[NDP_HISTOGRAMS][NDP_BUCKETS];
};

DECLARE_PER_CPU(struct ndp_stats, ndp_stats);
extern struct dentry *ndp_debugfs;

#define ndp_stats_add(counter, amount) this_cpu_add(ndp_stats.counters[counter], amount)
#define ndp_stats_count(counter) ndp_stats_add(counter, 1)

u64 ndp_stats_total(enum ndpipe_counter counter);
void ndp_stats_time(enum ndp_histogram histogram, u64 start_ns);

void ndp_stats_init(void);
void ndp_stats_exit(void);

#endif /* _NDPIPE_STATS_H */
