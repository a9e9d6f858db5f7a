// SPDX-License-Identifier: GPL-2.0
#include "stats.h"

#include <linux/debugfs.h>
#include <linux/seq_file.h>

DEFINE_PER_CPU(struct ndp_stats, ndp_stats);
struct dentry *ndp_debugfs;

static const char *const counter_names[__NDPIPE_COUNT_END] = {
	[NDPIPE_COUNT_WRITES] = "writes",
	[NDPIPE_COUNT_TAGS_MADE] = "tags_made",
	[NDPIPE_COUNT_TAGS_FREED] = "tags_freed",
	[NDPIPE_COUNT_TAGS_EVICTED] = "tags_evicted",
	[NDPIPE_COUNT_EXTENTS_MADE] = "extents_made",
	[NDPIPE_COUNT_EXTENTS_FREED] = "extents_freed",
	[NDPIPE_COUNT_ALLOCATION_FAILURES] = "allocation_failures",
	[NDPIPE_COUNT_EVENTS] = "events",
	[NDPIPE_COUNT_EVENTS_LOST] = "events_lost",
	[NDPIPE_COUNT_READS] = "reads",
	[NDPIPE_COUNT_READS_STALE] = "reads_stale",
	[NDPIPE_COUNT_READS_FAILED] = "reads_failed",
	[NDPIPE_COUNT_BYTES_DIRECT] = "bytes_direct",
	[NDPIPE_COUNT_BYTES_BUFFERED] = "bytes_buffered",
};

void ndp_stats_time(enum ndp_histogram histogram, u64 start_ns)
{
	unsigned int bucket = min(fls64(ktime_get_ns() - start_ns), NDP_BUCKETS - 1);

	this_cpu_inc(ndp_stats.histograms[histogram][bucket]);
}

static u64 total(const u64 __percpu *value)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += *per_cpu_ptr(value, cpu);
	return sum;
}

u64 ndp_stats_total(enum ndpipe_counter counter)
{
	return total(&ndp_stats.counters[counter]);
}

static int counters_show(struct seq_file *seq, void *unused)
{
	for (int i = 0; i < __NDPIPE_COUNT_END; i++)
		seq_printf(seq, "%s %llu\n", counter_names[i], ndp_stats_total(i));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(counters);

static int histogram_show(struct seq_file *seq, void *unused)
{
	enum ndp_histogram histogram = (unsigned long)seq->private;

	for (int i = 0; i < NDP_BUCKETS; i++) {
		u64 count = total(&ndp_stats.histograms[histogram][i]);

		if (count)
			seq_printf(seq, "%llu %llu\n", BIT_ULL(i), count);
	}
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(histogram);

void ndp_stats_init(void)
{
	ndp_debugfs = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("counters", 0400, ndp_debugfs, NULL, &counters_fops);
	debugfs_create_file("tap_latency", 0400, ndp_debugfs, (void *)NDP_TAP_LATENCY,
			    &histogram_fops);
	debugfs_create_file("read_latency", 0400, ndp_debugfs, (void *)NDP_READ_LATENCY,
			    &histogram_fops);
}

void ndp_stats_exit(void)
{
	debugfs_remove(ndp_debugfs);
}
