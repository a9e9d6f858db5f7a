/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One device's tags. A tag is a photo's identity and the extents that it is thought to occupy;
 * extents never overlap. A tag is stale from any write to it until the agent acknowledges that
 * version. Tags are hints: the agent reads through the file, never from these sectors.
 *
 * Nothing here sleeps but the first two functions. Callers hold the table's lock for the rest.
 */
#ifndef _NDPIPE_TABLE_H
#define _NDPIPE_TABLE_H

#include <linux/fs.h>
#include <linux/rbtree.h>

#include "uapi/ndpipe.h"

#define NDP_TABLE_BUCKET_BITS 15
#define NDP_TABLE_BUCKETS BIT(NDP_TABLE_BUCKET_BITS)

struct ndp_tag {
	struct hlist_node by_inode;
	struct list_head by_age;
	struct list_head extents;
	struct ndpipe_version version;
	u64 ticket; /* see ndp_events_post() */
	u16 format;
	bool stale;
};

struct ndp_extent {
	struct rb_node by_sector;
	struct list_head of_tag;
	struct ndp_tag *tag;
	sector_t start, end;
};

struct ndp_table {
	spinlock_t lock; /* guards all of the table, its tags and their extents */
	u32 device;
	struct hlist_head *buckets;
	struct rb_root extents;
	struct list_head fresh, stale; /* tags, the least recently used first */
	u32 tag_count, stale_count;
	size_t bytes;
};

int ndp_table_init(struct ndp_table *table, u32 device);
void ndp_table_destroy(struct ndp_table *table);

struct ndp_tag *ndp_table_find(struct ndp_table *table, u64 inode, u32 generation);

/* Find or add. NULL means that there was no memory, and that the agent has been told. */
struct ndp_tag *ndp_table_get(struct ndp_table *table, const struct inode *inode, u16 format);
void ndp_table_drop(struct ndp_table *table, struct ndp_tag *tag);

/* Give the tag a new version, make it stale and post an event. */
void ndp_table_mark_written(struct ndp_table *table, struct ndp_tag *tag);
void ndp_table_mark_fresh(struct ndp_table *table, struct ndp_tag *tag);

/* Somebody unknown wrote these sectors: the tags on them become stale, and keep them. */
void ndp_table_overwrite(struct ndp_table *table, sector_t start, sector_t end);

/*
 * These sectors are now @owner's, or with NULL no photo's. Other tags lose them and become
 * stale, and one that has none left is dropped.
 */
void ndp_table_assign(struct ndp_table *table, struct ndp_tag *owner, sector_t start, sector_t end);

/* As ndp_table_assign(), but sectors that another tag has, as after a reflink, stay its. */
void ndp_table_claim(struct ndp_table *table, struct ndp_tag *owner, sector_t start, sector_t end);
void ndp_table_clear_extents(struct ndp_table *table, struct ndp_tag *tag);

/* Evict tags until the table is within its limit. Pointers to tags do not survive this. */
void ndp_table_trim(struct ndp_table *table);

int ndp_table_caches_init(void);
void ndp_table_caches_exit(void);

#endif /* _NDPIPE_TABLE_H */
