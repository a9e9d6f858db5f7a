// SPDX-License-Identifier: MIT
#include "catalog/activation_caches.h"

#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "catalog/db.h"
#include "catalog/heads.h"

/* No head's name has a '+', so no name's pattern matches another's files. */
#define CHECKPOINT_SUFFIX "+checkpoint"

/* A cache takes at most a fifth of the space that would be free without it. */
#define FREE_SPACE_FACTOR 4

int cache_open(struct catalog *catalog, struct backbone *cache, const struct digest *key,
	       size_t size, struct error *err)
{
	int ret;

	*cache = (struct backbone){ .key = *key, .feature_count = size };
	ret = backbone_store(catalog, cache, false, err);
	if (!ret)
		ret = backbone_find(catalog, cache, key, err);
	if (ret > 0 && cache->feature_count != size)
		return error_set(err, -EUCLEAN, "a cache in %s is damaged: run 'ndpipe gc'",
				 catalog->folder);
	return MIN(ret, 0);
}

struct digest regions_key(const struct digest *key)
{
	struct digest flipped;

	for (size_t i = 0; i < sizeof(flipped.bytes); i++)
		flipped.bytes[i] = ~key->bytes[i];
	return flipped;
}

int regions_find(struct catalog *catalog, struct backbone *cache, const struct backbone *backbone,
		 struct error *err)
{
	struct digest key = regions_key(&backbone->key);
	int ret;

	*cache = (struct backbone){ 0 };
	ret = backbone_find(catalog, cache, &key, err);
	return MIN(ret, 0);
}

int cache_read(struct catalog *catalog, const struct backbone *cache, int64_t content,
	       const half **record, struct error *err)
{
	int ret = features_read(catalog, cache, content, record, err);

	return ret == ERROR_DAMAGED_FEATURES ? 0 : ret;
}

int cache_store(struct catalog *catalog, const struct backbone *cache, int64_t content,
		const half *record, struct error *err)
{
	int ret = db_run(catalog, err, "DELETE FROM features WHERE content = ? AND backbone = ?",
			 DB_INT(content), DB_INT(cache->id));

	if (!ret)
		ret = features_store(catalog, cache, content, record, err);
	return MIN(ret, 0);
}

static uint64_t free_bytes(const struct catalog *catalog)
{
	struct statvfs disk;

	return statvfs(catalog->folder, &disk) ? 0 : disk.f_bavail * disk.f_frsize;
}

uint64_t cache_room(const struct catalog *catalog)
{
	return free_bytes(catalog) / (FREE_SPACE_FACTOR + 1);
}

bool cache_has_room(const struct catalog *catalog, const struct backbone *cache)
{
	return free_bytes(catalog) / FREE_SPACE_FACTOR >
		(uint64_t)segment_size(cache->feature_count, cache->slots + 1);
}

int checkpoint_path(char path[PATH_MAX], const struct catalog *catalog, const char *head,
		    struct error *err)
{
	return path_format(path, err, "%s/%s" CHECKPOINT_SUFFIX, catalog->folder, head);
}

int checkpoints_remove(const struct catalog *catalog, const char *head, struct error *err)
{
	char pattern[HEAD_NAME_SIZE + sizeof(CHECKPOINT_SUFFIX "*")], path[PATH_MAX];
	struct word_list names = { 0 };
	int ret;

	snprintf(pattern, sizeof(pattern), "%s" CHECKPOINT_SUFFIX "*", head ?: "*");
	ret = file_list_folder(&names, catalog->folder, pattern, err);
	for (size_t i = 0; !ret && i < names.count; i++) {
		ret = path_format(path, err, "%s/%s", catalog->folder, names.words[i]);
		if (!ret && unlink(path) && errno != ENOENT)
			ret = error_errno(err, "cannot remove %s", path);
	}
	if (!ret && names.count)
		ret = file_sync_folder(catalog->folder, err);
	word_list_release(&names);
	return ret;
}
