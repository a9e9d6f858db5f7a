// SPDX-License-Identifier: GPL-2.0
/*
 * The tap probes the block_bio_queue tracepoint, which needs no remount, unlike a device-mapper
 * target, and which fires once for each bio on every kind of stack, unlike those for completion.
 * It runs with preemption off, and sees sectors that are already relative to the whole disk.
 */
#include "tap.h"

#include <linux/highmem.h>
#include <linux/pagemap.h>
#include <linux/rculist.h>
#include <linux/tracepoint.h>

#include "device.h"
#include "events.h"
#include "stats.h"

/* Reading the clock costs more than an ordinary write's whole visit. */
#define TIMING_INTERVAL 64

#define SIGNATURE_SIZE 12

static struct tracepoint *bio_queue;

static u16 match_signature(const u8 *start)
{
	static const char heif_brands[][4] = { "heic", "heix", "heim", "heis",
					       "mif1", "avif", "avis" };

	if (start[0] == 0xff && start[1] == 0xd8 && start[2] == 0xff)
		return NDPIPE_FORMAT_JPEG;
	if (!memcmp(start, "\x89PNG\r\n\x1a\n", 8))
		return NDPIPE_FORMAT_PNG;
	if (!memcmp(start, "RIFF", 4) && !memcmp(start + 8, "WEBP", 4))
		return NDPIPE_FORMAT_WEBP;
	if (!memcmp(start, "II*\0", 4) || !memcmp(start, "MM\0*", 4))
		return NDPIPE_FORMAT_TIFF;
	if (memcmp(start + 4, "ftyp", 4))
		return NDPIPE_FORMAT_UNKNOWN;
	for (int i = 0; i < ARRAY_SIZE(heif_brands); i++)
		if (!memcmp(start + 8, heif_brands[i], 4))
			return NDPIPE_FORMAT_HEIF;
	return NDPIPE_FORMAT_UNKNOWN;
}

/* @segment lies within one page. */
static u16 sniff(struct bio_vec *segment)
{
	u16 format;
	u8 *start;

	if (segment->bv_len < SIGNATURE_SIZE)
		return NDPIPE_FORMAT_UNKNOWN;
	start = bvec_kmap_local(segment);
	format = match_signature(start);
	kunmap_local(start);
	return format;
}

/*
 * The file that @folio is being written back to, if that is a regular one on this device.
 * Writeback holds off truncation, so the folio keeps its mapping and the inode stays.
 * @previous, the answer for the page before, is nearly always right and has passed the checks.
 */
static struct inode *writeback_owner(const struct ndp_device *device, struct folio *folio,
				     struct inode *previous)
{
	struct address_space *mapping;
	struct inode *inode;

	if (!folio_test_writeback(folio))
		return NULL;
	mapping = READ_ONCE(folio->mapping);
	if (likely(previous && mapping == &previous->i_data))
		return previous;
	if (folio_test_anon(folio) || folio_test_swapbacked(folio))
		return NULL;
	inode = mapping ? mapping->host : NULL;
	return inode && S_ISREG(inode->i_mode) && inode->i_sb->s_bdev == device->bdev ? inode :
											NULL;
}

/* Sectors of one bio that all belong to one file, or all to none that we can tell. */
struct run {
	struct inode *inode;
	sector_t start, end;
	bool has_first_byte;
	u16 format; /* if it has */
};

static void apply_run(struct ndp_table *table, const struct run *run)
{
	struct ndp_tag *tag;

	if (run->start == run->end)
		return;
	if (!run->inode) {
		ndp_table_overwrite(table, run->start, run->end);
		return;
	}
	if (run->format)
		tag = ndp_table_get(table, run->inode, run->format);
	else
		tag = ndp_table_find(table, run->inode->i_ino, run->inode->i_generation);

	if (tag)
		ndp_table_mark_written(table, tag);
	if (tag && run->has_first_byte && !run->format) { /* no longer a photo */
		ndp_table_drop(table, tag);
		tag = NULL;
	}
	ndp_table_assign(table, tag, run->start, run->end);
}

static void tap_writeback(struct ndp_device *device, struct bio *bio, sector_t start)
{
	struct run run = { .start = start };
	struct bvec_iter iter;
	struct bio_vec segment;

	bio_for_each_segment(segment, bio, iter) {
		struct folio *folio = page_folio(segment.bv_page);
		struct inode *inode = writeback_owner(device, folio, run.inode);

		if (inode != run.inode) {
			run.end = start + ((bio->bi_iter.bi_size - iter.bi_size) >> SECTOR_SHIFT);
			apply_run(&device->table, &run);
			run = (struct run){ .inode = inode, .start = run.end };
		}
		if (inode && !folio->index && segment.bv_page == &folio->page &&
		    !segment.bv_offset) {
			run.has_first_byte = true;
			run.format = sniff(&segment);
		}
	}
	run.end = start + bio_sectors(bio);
	apply_run(&device->table, &run);
}

/* A direct write's pages say nothing of its file, even if they are some file's cache. */
static void tap_direct(struct ndp_device *device, struct bio *bio, sector_t start)
{
	struct bio_vec first = bio_iovec(bio);
	struct ndpipe_event event = {
		.version.device = device->table.device,
		.type = NDPIPE_EVENT_SIGHTED,
		.format = sniff(&first),
	};

	ndp_table_overwrite(&device->table, start, start + bio_sectors(bio));
	if (event.format)
		ndp_events_post(&event, &device->sighting_ticket);
}

static void tap_write(struct ndp_device *device, struct bio *bio, sector_t start)
{
	const blk_opf_t direct = REQ_SYNC | REQ_IDLE;
	bool timed =
		!(this_cpu_inc_return(ndp_stats.counters[NDPIPE_COUNT_WRITES]) % TIMING_INTERVAL);
	u64 start_ns = timed ? ktime_get_ns() : 0;
	unsigned long flags;

	spin_lock_irqsave(&device->table.lock, flags);
	if (bio_op(bio) == REQ_OP_WRITE_ZEROES)
		ndp_table_overwrite(&device->table, start, start + bio_sectors(bio));
	else if (!bio_has_data(bio))
		ndp_table_assign(&device->table, NULL, start, start + bio_sectors(bio));
	else if ((bio->bi_opf & direct) == direct)
		tap_direct(device, bio, start);
	else
		tap_writeback(device, bio, start);
	ndp_table_trim(&device->table);
	spin_unlock_irqrestore(&device->table.lock, flags);

	if (timed)
		ndp_stats_time(NDP_TAP_LATENCY, start_ns);
}

static void probe(void *unused, struct bio *bio)
{
	struct ndp_device *device;

	/* A zone append does not know yet where it will land. */
	if (!op_is_write(bio_op(bio)) || !bio_sectors(bio) || bio_op(bio) == REQ_OP_ZONE_APPEND)
		return;
	rcu_read_lock();
	list_for_each_entry_rcu(device, &ndp_devices, link) {
		sector_t start = bio->bi_iter.bi_sector - get_start_sect(device->bdev);

		if (bio->bi_bdev->bd_disk == device->bdev->bd_disk &&
		    start < bdev_nr_sectors(device->bdev))
			tap_write(device, bio, start);
	}
	rcu_read_unlock();
}

static void find_tracepoint(struct tracepoint *tracepoint, void *unused)
{
	if (!strcmp(tracepoint->name, "block_bio_queue"))
		bio_queue = tracepoint;
}

int ndp_tap_init(void)
{
	/* It is not exported. */
	for_each_kernel_tracepoint(find_tracepoint, NULL);
	if (!bio_queue) {
		pr_err("this kernel has no block_bio_queue tracepoint\n");
		return -ENODEV;
	}
	return tracepoint_probe_register(bio_queue, probe, NULL);
}

void ndp_tap_exit(void)
{
	tracepoint_probe_unregister(bio_queue, probe, NULL);
	tracepoint_synchronize_unregister();
}
