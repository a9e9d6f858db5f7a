// SPDX-License-Identifier: MIT
#include "ingest/fill_activation_caches.h"

#include <stdlib.h>

#define CHUNK_BYTES (32 * MIB)
#define CHUNK_LIMIT ((size_t)128)

enum item_source {
	SOURCE_NONE,
	SOURCE_RECORD,
	SOURCE_FP16,
	SOURCE_PHOTO,
};

struct item {
	int64_t content;
	enum item_source source;
	const struct cache_fill *fill;
	struct original original;
	struct prefix_photo photo;
	half *record, *features;
};

struct chunk {
	struct cache_fill *fill;
	struct digest key, plain_key; /* of the split, and of the same in fp16 */
	struct stored_design design;
	size_t plain_size, record_size, feature_count;
	struct item items[CHUNK_LIMIT];
	size_t count, capacity;
	half *room;
	struct encoder_runner *runners; /* of the suffix, by thread */
	struct error *err;
};

static int copy_record(struct chunk *chunk, const struct backbone *cache, int64_t content, half *to)
{
	const half *record;
	int ret = 0;

	if (!chunk->fill->afresh)
		ret = cache_read(chunk->fill->ctx->catalog, cache, content, &record, chunk->err);
	if (ret > 0)
		memcpy(to, record, cache->feature_count * sizeof(*to));
	return ret;
}

/* It leaves SOURCE_NONE if there is nothing to do, or nothing to do it with. */
static int find_source(struct chunk *chunk, struct item *item, const struct backbone *plain)
{
	const struct cache_fill *fill = chunk->fill;
	int ret = 0;

	if (fill->suffix)
		ret = copy_record(chunk, &fill->features, item->content, item->features);
	if (ret)
		return MIN(ret, 0);
	ret = copy_record(chunk, &fill->activations, item->content, item->record);
	if (ret > 0 && (fill->suffix || fill->deliver))
		item->source = SOURCE_RECORD;
	if (ret)
		return MIN(ret, 0);
	ret = copy_record(chunk, plain, item->content, item->photo.activations);
	if (ret > 0)
		item->source = SOURCE_FP16;
	if (ret)
		return MIN(ret, 0);
	ret = original_find(&item->original, fill->ctx->catalog, item->content, &chunk->design,
			    chunk->err);
	if (ret > 0)
		item->source = SOURCE_PHOTO;
	return MIN(ret, 0);
}

static int decode_item(struct prefix_photo *photo, struct picture *picture, struct decoder *decoder,
		       struct error *err)
{
	struct item *item = container_of(photo, struct item, photo);

	return original_decode(&item->original, picture, item->fill->ctx, decoder,
			       split_design(item->fill->split), err);
}

/* Needs a snapshot. */
static int gather(struct chunk *chunk, const int64_t *contents, size_t count, size_t *next)
{
	size_t stride = chunk->plain_size + chunk->record_size + chunk->feature_count;
	struct backbone plain = { 0 };
	int ret = backbone_find(chunk->fill->ctx->catalog, &plain, &chunk->plain_key, chunk->err);

	for (ret = MIN(ret, 0); !ret && *next < count && chunk->count < chunk->capacity; ++*next) {
		struct item *item = &chunk->items[chunk->count];
		half *room = chunk->room + chunk->count * stride;

		*item = (struct item){ .content = contents[*next],
				       .fill = chunk->fill,
				       .photo = { .decode = decode_item, .activations = room },
				       .record = room + chunk->plain_size,
				       .features = room + chunk->plain_size + chunk->record_size };
		ret = find_source(chunk, item, &plain);
		chunk->count += item->source != SOURCE_NONE;
	}
	return ret;
}

static int read_photos(struct chunk *chunk)
{
	struct prefix_photo *photos[CHUNK_LIMIT];
	struct cache_fill *fill = chunk->fill;
	size_t count = 0;
	int ret = 0;

	for (struct item *item = chunk->items; item < chunk->items + chunk->count; item++)
		if (item->source == SOURCE_PHOTO)
			photos[count++] = &item->photo;
	if (!count)
		return 0;
	if (!fill->prefix)
		ret = frozen_prefix_open(&fill->prefix, &fill->ctx->labeller->loaded,
					 fill->split->block, &fill->ctx->limits, fill->pool,
					 chunk->err);
	if (!ret)
		ret = frozen_prefix_run(fill->prefix, photos, count, chunk->err);
	for (size_t i = 0; !ret && i < count; i++) {
		struct item *item = container_of(photos[i], struct item, photo);

		fill->computed += photos[i]->done;
		fill->bytes_read += item->original.bytes_read;
		if (photos[i]->done)
			continue;
		item->source = SOURCE_NONE;
		if (!fill->unreadable++)
			fill->problem = photos[i]->problem;
	}
	return ret;
}

static int compute(void *context, size_t index, int thread, struct error *err)
{
	struct chunk *chunk = context;
	const struct tuned_suffix *suffix = chunk->fill->suffix;
	struct item *item = &chunk->items[index];
	int ret = 0;

	if (item->source > SOURCE_RECORD)
		ret = coding_encode(&chunk->fill->split->coding, item->record,
				    item->photo.activations, err);
	if (ret || !suffix || item->source == SOURCE_NONE)
		return ret;
	return suffix_run(suffix, &chunk->runners[thread], item->features, item->record, err);
}

/* A photo may have been forgotten since the snapshot. */
static int store_all(struct chunk *chunk, bool features)
{
	const struct cache_fill *fill = chunk->fill;
	const struct backbone *cache = features ? &fill->features : &fill->activations;
	struct catalog *catalog = fill->ctx->catalog;
	int ret = 0;

	for (struct item *item = chunk->items; !ret && item < chunk->items + chunk->count; item++) {
		if (item->source < (features ? SOURCE_RECORD : SOURCE_FP16))
			continue;
		ret = features_exist(catalog, fill->ctx->labeller->backbone.id, item->content,
				     chunk->err);
		if (ret > 0)
			ret = cache_store(catalog, cache, item->content,
					  features ? item->features : item->record, chunk->err);
	}
	return ret;
}

/* With an empty chunk, it only opens the caches. */
static int commit(struct chunk *chunk)
{
	struct cache_fill *fill = chunk->fill;
	struct catalog *catalog = fill->ctx->catalog;
	int ret = catalog_begin_write(catalog, chunk->err);

	if (!ret)
		ret = cache_open(catalog, &fill->activations, &chunk->key, chunk->record_size,
				 chunk->err);
	if (!ret &&
	    (!(fill->suffix || fill->deliver) || cache_has_room(catalog, &fill->activations)))
		ret = store_all(chunk, false);
	if (!ret && fill->suffix) {
		ret = cache_open(catalog, &fill->features, &fill->suffix->keys.features,
				 chunk->feature_count, chunk->err);
		if (!ret)
			ret = store_all(chunk, true);
	}
	return catalog_end(catalog, ret, chunk->err);
}

/* Returns whether any of it is new. */
static bool deliver(const struct chunk *chunk)
{
	struct cache_fill *fill = chunk->fill;
	bool computed = false;

	for (const struct item *item = chunk->items; item < chunk->items + chunk->count; item++) {
		if (item->source != SOURCE_NONE)
			fill->deliver(fill, item->content, item->record);
		computed |= item->source > SOURCE_RECORD;
	}
	return computed && !fill->afresh;
}

/* A delivery from the cache alone writes nothing. */
static int open_caches(struct chunk *chunk)
{
	struct cache_fill *fill = chunk->fill;
	int ret;

	if (!fill->deliver)
		return fill->activations.id ? 0 : commit(chunk);
	ret = backbone_find(fill->ctx->catalog, &fill->activations, &chunk->key, chunk->err);
	if (ret > 0 && fill->activations.feature_count != chunk->record_size)
		fill->activations.id = 0;
	return MIN(ret, 0);
}

static int run_chunks(struct chunk *chunk, const int64_t *contents, size_t count)
{
	const struct cache_fill *fill = chunk->fill;
	struct catalog *catalog = fill->ctx->catalog;
	int ret = design_find(catalog, &chunk->design, split_design(fill->split), chunk->err);

	if (ret >= 0)
		ret = open_caches(chunk);
	for (size_t next = 0; !ret && next < count;) {
		ret = catalog_begin_read(catalog, chunk->err);
		if (!ret)
			ret = gather(chunk, contents, count, &next);
		ret = catalog_end(catalog, ret, chunk->err);
		if (!ret)
			ret = read_photos(chunk);
		if (!ret)
			ret = thread_pool_run(fill->pool, chunk->count, compute, chunk, chunk->err);
		if (!ret && (fill->deliver ? deliver(chunk) : chunk->count))
			ret = commit(chunk);
		while (chunk->count)
			original_release(&chunk->items[--chunk->count].original);
	}
	return ret;
}

int cache_fill_run(struct cache_fill *fill, const int64_t *contents, size_t count,
		   struct error *err)
{
	const struct split *split = fill->split;
	struct split plain = split_make(split->model, split->block, CODING_FP16);
	struct chunk *chunk = calloc(1, sizeof(*chunk));
	size_t size;
	int ret;

	if (!chunk)
		return error_memory(err);
	plain.copies = split->copies;
	chunk->fill = fill;
	chunk->err = err;
	chunk->plain_size = coding_record_size(&plain.coding);
	chunk->record_size = coding_record_size(&split->coding);
	chunk->feature_count = model_feature_count(split->model);
	size = (chunk->plain_size + chunk->record_size + chunk->feature_count) * sizeof(half);
	chunk->capacity = MIN(MAX(CHUNK_BYTES / size, 4UL * fill->pool->threads), CHUNK_LIMIT);
	chunk->room = malloc(chunk->capacity * size);
	chunk->runners = encoder_runners_create(fill->suffix ? &fill->suffix->encoder : NULL, NULL,
						fill->pool->threads);
	ret = chunk->room && chunk->runners ? split_key(&chunk->key, split, err) :
					      error_memory(err);
	if (!ret)
		ret = split_key(&chunk->plain_key, &plain, err);
	if (!ret)
		ret = run_chunks(chunk, contents, count);

	encoder_runners_destroy(chunk->runners, fill->pool->threads);
	free(chunk->room);
	free(chunk);
	return ret;
}

void cache_fill_release(struct cache_fill *fill)
{
	frozen_prefix_close(fill->prefix);
	fill->prefix = NULL;
}
