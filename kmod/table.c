// SPDX-License-Identifier: GPL-2.0
#include "table.h"

#include <linux/hash.h>
#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "events.h"
#include "stats.h"

/* In the write path we can neither wait for memory nor dip into the reserves that it needs. */
#define TAP_GFP (GFP_NOWAIT | __GFP_NOWARN | __GFP_NOMEMALLOC)

/* So that lowering the limit does not make one write pay for all of it. */
#define EVICTIONS_AT_ONCE 64

static unsigned int table_kib = 65536;
module_param(table_kib, uint, 0644);
MODULE_PARM_DESC(table_kib, "Memory for each device's tags, in KiB; a photo takes about 150 bytes");

static struct kmem_cache *tag_cache, *extent_cache;

/* Shared by all tables, so that no version comes twice, even after an eviction or a detach. */
static atomic64_t last_sequence;

static void *allocate(struct ndp_table *table, struct kmem_cache *cache)
{
	void *object = kmem_cache_zalloc(cache, TAP_GFP);

	if (object) {
		table->bytes += kmem_cache_size(cache);
	} else {
		ndp_stats_count(NDPIPE_COUNT_ALLOCATION_FAILURES);
		ndp_events_lose();
	}
	return object;
}

static void release(struct ndp_table *table, struct kmem_cache *cache, void *object)
{
	table->bytes -= kmem_cache_size(cache);
	kmem_cache_free(cache, object);
}

static struct ndp_extent *to_extent(struct rb_node *node)
{
	return rb_entry_safe(node, struct ndp_extent, by_sector);
}

static struct ndp_extent *next_extent(struct ndp_extent *extent)
{
	return to_extent(rb_next(&extent->by_sector));
}

/* The first extent that ends after @sector. */
static struct ndp_extent *first_after(struct ndp_table *table, sector_t sector)
{
	struct rb_node *node = table->extents.rb_node;
	struct ndp_extent *found = NULL;

	while (node) {
		struct ndp_extent *extent = rb_entry(node, struct ndp_extent, by_sector);

		if (extent->end > sector) {
			found = extent;
			node = node->rb_left;
		} else {
			node = node->rb_right;
		}
	}
	return found;
}

/* The caller has just searched, so this need not. With no @next, @extent comes last. */
static void link_before(struct ndp_table *table, struct ndp_extent *extent, struct ndp_extent *next)
{
	struct rb_node *parent = next ? &next->by_sector : NULL;
	struct rb_node **link = next ? &parent->rb_left : &table->extents.rb_node;

	for (; *link; link = &parent->rb_right)
		parent = *link;
	rb_link_node(&extent->by_sector, parent, link);
	rb_insert_color(&extent->by_sector, &table->extents);
}

static void add_extent(struct ndp_table *table, struct ndp_tag *tag, sector_t start, sector_t end,
		       struct ndp_extent *next)
{
	struct ndp_extent *extent = allocate(table, extent_cache);

	if (!extent)
		return;
	extent->tag = tag;
	extent->start = start;
	extent->end = end;
	link_before(table, extent, next);
	list_add_tail(&extent->of_tag, &tag->extents);
	ndp_stats_count(NDPIPE_COUNT_EXTENTS_MADE);
}

static void remove_extent(struct ndp_table *table, struct ndp_extent *extent)
{
	rb_erase(&extent->by_sector, &table->extents);
	list_del(&extent->of_tag);
	release(table, extent_cache, extent);
	ndp_stats_count(NDPIPE_COUNT_EXTENTS_FREED);
}

static struct hlist_head *bucket_of(struct ndp_table *table, u64 inode)
{
	return &table->buckets[hash_64(inode, NDP_TABLE_BUCKET_BITS)];
}

static struct ndp_tag *find_any_generation(struct ndp_table *table, u64 inode)
{
	struct ndp_tag *tag;

	hlist_for_each_entry(tag, bucket_of(table, inode), by_inode)
		if (tag->version.inode == inode)
			return tag;
	return NULL;
}

struct ndp_tag *ndp_table_find(struct ndp_table *table, u64 inode, u32 generation)
{
	struct ndp_tag *tag = find_any_generation(table, inode);

	return tag && tag->version.generation == generation ? tag : NULL;
}

struct ndp_tag *ndp_table_get(struct ndp_table *table, const struct inode *inode, u16 format)
{
	struct ndp_tag *tag = find_any_generation(table, inode->i_ino);

	if (tag && tag->version.generation == inode->i_generation) {
		tag->format = format;
		return tag;
	}
	if (tag) /* of a deleted file, whose number has been reused */
		ndp_table_drop(table, tag);

	tag = allocate(table, tag_cache);
	if (!tag)
		return NULL;
	tag->version.sequence = atomic64_inc_return(&last_sequence);
	tag->version.inode = inode->i_ino;
	tag->version.generation = inode->i_generation;
	tag->version.device = table->device;
	tag->format = format;
	INIT_LIST_HEAD(&tag->extents);
	hlist_add_head(&tag->by_inode, bucket_of(table, inode->i_ino));
	list_add_tail(&tag->by_age, &table->fresh);
	table->tag_count++;
	ndp_stats_count(NDPIPE_COUNT_TAGS_MADE);
	return tag;
}

void ndp_table_clear_extents(struct ndp_table *table, struct ndp_tag *tag)
{
	struct ndp_extent *extent, *next;

	list_for_each_entry_safe(extent, next, &tag->extents, of_tag)
		remove_extent(table, extent);
}

void ndp_table_drop(struct ndp_table *table, struct ndp_tag *tag)
{
	ndp_table_clear_extents(table, tag);
	hlist_del(&tag->by_inode);
	list_del(&tag->by_age);
	table->tag_count--;
	table->stale_count -= tag->stale;
	release(table, tag_cache, tag);
	ndp_stats_count(NDPIPE_COUNT_TAGS_FREED);
}

void ndp_table_mark_written(struct ndp_table *table, struct ndp_tag *tag)
{
	struct ndpipe_event event = { .type = NDPIPE_EVENT_WRITTEN, .format = tag->format };

	tag->version.sequence = atomic64_inc_return(&last_sequence);
	table->stale_count += !tag->stale;
	tag->stale = true;
	list_move_tail(&tag->by_age, &table->stale);
	event.version = tag->version;
	ndp_events_post(&event, &tag->ticket);
}

void ndp_table_mark_fresh(struct ndp_table *table, struct ndp_tag *tag)
{
	table->stale_count -= tag->stale;
	tag->stale = false;
	list_move_tail(&tag->by_age, &table->fresh);
}

void ndp_table_overwrite(struct ndp_table *table, sector_t start, sector_t end)
{
	struct ndp_extent *extent;

	for (extent = first_after(table, start); extent && extent->start < end;
	     extent = next_extent(extent))
		ndp_table_mark_written(table, extent->tag);
}

/* Trimming an extent leaves it between the same neighbours, so the tree stays in order. */
static void cut_extent(struct ndp_table *table, struct ndp_extent *extent, sector_t start,
		       sector_t end)
{
	sector_t old_end = extent->end;

	if (extent->start < start) {
		extent->end = start;
		if (old_end > end)
			add_extent(table, extent->tag, end, old_end, next_extent(extent));
	} else if (old_end > end) {
		extent->start = end;
	} else {
		remove_extent(table, extent);
	}
}

/* Most writes to a photo lie within its last extent or carry on from it, and need no search. */
static bool grow_last_extent(struct ndp_tag *tag, sector_t start, sector_t end)
{
	struct ndp_extent *last, *next;

	if (list_empty(&tag->extents))
		return false;
	last = list_last_entry(&tag->extents, struct ndp_extent, of_tag);
	if (start < last->start || start > last->end)
		return false;
	if (end <= last->end)
		return true;
	next = next_extent(last);
	if (next && next->start < end)
		return false;
	last->end = end;
	return true;
}

void ndp_table_assign(struct ndp_table *table, struct ndp_tag *owner, sector_t start, sector_t end)
{
	struct ndp_extent *extent, *next;
	bool overlapped = false;

	if (owner && grow_last_extent(owner, start, end))
		return;
	for (extent = first_after(table, start); extent && extent->start < end; extent = next) {
		struct ndp_tag *tag = extent->tag;

		overlapped = true;
		next = next_extent(extent);
		if (tag == owner) { /* rewritten in place: the new extent swallows it */
			start = min(start, extent->start);
			end = max(end, extent->end);
			remove_extent(table, extent);
			continue;
		}
		cut_extent(table, extent, start, end);
		ndp_table_mark_written(table, tag);
		if (list_empty(&tag->extents))
			ndp_table_drop(table, tag);
	}
	if (owner && !grow_last_extent(owner, start, end))
		add_extent(table, owner, start, end,
			   overlapped ? first_after(table, start) : extent);
}

void ndp_table_claim(struct ndp_table *table, struct ndp_tag *owner, sector_t start, sector_t end)
{
	struct ndp_extent *extent = first_after(table, start);

	for (; extent && extent->start < end; extent = next_extent(extent)) {
		if (start < extent->start)
			add_extent(table, owner, start, extent->start, extent);
		start = extent->end;
	}
	if (start < end)
		add_extent(table, owner, start, end, extent);
}

/* A fresh tag only watches for changes, while a stale one holds news, so the fresh go first. */
static struct ndp_tag *oldest(struct ndp_table *table)
{
	return list_first_entry_or_null(&table->fresh, struct ndp_tag, by_age) ?:
		list_first_entry_or_null(&table->stale, struct ndp_tag, by_age);
}

void ndp_table_trim(struct ndp_table *table)
{
	size_t limit = (size_t)READ_ONCE(table_kib) * SZ_1K;

	for (int i = 0; i < EVICTIONS_AT_ONCE && table->bytes > limit; i++) {
		struct ndp_tag *tag = oldest(table);

		if (tag->stale)
			ndp_events_lose();
		ndp_table_drop(table, tag);
		ndp_stats_count(NDPIPE_COUNT_TAGS_EVICTED);
	}
}

int ndp_table_init(struct ndp_table *table, u32 device)
{
	spin_lock_init(&table->lock);
	table->device = device;
	table->extents = RB_ROOT;
	INIT_LIST_HEAD(&table->fresh);
	INIT_LIST_HEAD(&table->stale);
	table->buckets = kvcalloc(NDP_TABLE_BUCKETS, sizeof(*table->buckets), GFP_KERNEL);
	return table->buckets ? 0 : -ENOMEM;
}

void ndp_table_destroy(struct ndp_table *table)
{
	while (table->tag_count) {
		ndp_table_drop(table, oldest(table));
		cond_resched();
	}
	WARN_ON(table->bytes || table->stale_count);
	kvfree(table->buckets);
}

int ndp_table_caches_init(void)
{
	tag_cache = KMEM_CACHE(ndp_tag, 0);
	extent_cache = KMEM_CACHE(ndp_extent, 0);
	if (tag_cache && extent_cache)
		return 0;
	ndp_table_caches_exit();
	return -ENOMEM;
}

void ndp_table_caches_exit(void)
{
	kmem_cache_destroy(extent_cache);
	kmem_cache_destroy(tag_cache);
}
