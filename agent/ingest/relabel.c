// SPDX-License-Identifier: MIT
/* Relabelling goes by chunks: read in a snapshot, compute with no lock held, and write at once. */
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "catalog/photos.h"
#include "engine/cpu/matrix.h"
#include "kernels/cpu/vector.h"
#include "ingest/fill_activation_caches.h"
#include "ingest/trained_heads.h"

#define CHUNK_BYTES (32 * MIB)
#define CHUNK_LIMIT 32768
#define DEEP_CHUNK 256 /* each may take as long as labelling a photo does */
#define WORDS_CHUNK 2048 /* their regions take 20 MB */
#define PIECE 128
/* Up to this many photos are marked as changed one by one, and more all at once. */
#define FEW 500

struct pass {
	const struct catalog_context *ctx;
	struct catalog *catalog;
	const struct backbone *backbone;
	struct relabelling *relabelling;
	struct trained_head trained;
	struct tuned_suffix suffix; /* these two are for a deep head, once a photo needs them */
	struct cache_fill fill;
	int64_t first, last; /* the chunk has the contents above @first, up to @last */
	size_t capacity, count;
	int64_t *contents;
	half *features;
	struct regions *regions; /* for the vocabulary, with their records after them */
	struct prediction *predictions;
	struct error *err;
};

/* Returns whether the chunk had any contents, stale or not. */
static int list_chunk(struct pass *pass)
{
	bool any;
	int ret = catalog_begin_read(pass->catalog, pass->err);

	free(pass->contents);
	pass->contents = NULL;
	pass->first = pass->last;
	if (!ret)
		ret = features_list(pass->catalog, pass->backbone->id, pass->first, pass->capacity,
				    &pass->contents, &pass->count, pass->err);
	any = !ret && pass->count;
	if (any) {
		pass->last = pass->contents[pass->count - 1];
		ret = predictions_keep_missing(pass->catalog, &pass->trained.stored, pass->contents,
					       &pass->count, pass->err);
	}
	ret = catalog_end(pass->catalog, ret, pass->err);
	return ret ?: any;
}

static int run_suffix(struct pass *pass)
{
	const struct labeller *labeller = pass->ctx->labeller;
	struct tuned_suffix *suffix = &pass->suffix;
	int ret = 0;

	if (!labeller || labeller->backbone.id != pass->backbone->id)
		return error_set(pass->err, ERROR_NEEDS_MODEL,
				 "the head '%s' has trained blocks of %s, which is not loaded",
				 pass->trained.stored.name, pass->backbone->model);
	if (!suffix->encoder.engine) {
		pass->fill = (struct cache_fill){ .ctx = pass->ctx,
						  .pool = &pass->relabelling->pool,
						  .split = &suffix->split,
						  .suffix = suffix };
		ret = suffix_load(suffix, labeller->model, pass->catalog, pass->trained.stored.id,
				  pass->err);
	}
	if (ret)
		return ret;
	return cache_fill_run(&pass->fill, pass->contents, pass->count, pass->err);
}

static void release_suffix(struct pass *pass)
{
	struct relabelling *relabelling = pass->relabelling;
	struct cache_fill *fill = &pass->fill;

	relabelling->computed += fill->computed;
	relabelling->bytes_read += fill->bytes_read;
	relabelling->unreadable += fill->unreadable;
	if (fill->unreadable)
		log_warning("%s photo%s older labels of the head '%s' until 'ndpipe relabel' can "
			    "read them; one of them: %s",
			    text_number(fill->unreadable),
			    fill->unreadable == 1 ? " keeps" : "s keep", pass->trained.stored.name,
			    fill->problem.message);
	cache_fill_release(fill);
	*fill = (struct cache_fill){ 0 };
	suffix_release(&pass->suffix);
}

/* After all the features, since each change from one file to another costs an open. */
static int read_regions(struct pass *pass)
{
	struct backbone cache;
	int ret = regions_find(pass->catalog, &cache, pass->backbone, pass->err);
	size_t size = cache.feature_count;

	if (ret)
		return ret;
	free(pass->regions);
	pass->regions = calloc(pass->count + 1, sizeof(*pass->regions) + size * sizeof(half));
	if (!pass->regions)
		return error_memory(pass->err);
	for (size_t i = 0; !ret && i < pass->count; i++) {
		half *room = (half *)(pass->regions + pass->count) + i * size;
		struct regions *regions = &pass->regions[i];

		ret = regions_read(regions, pass->catalog, &cache, pass->contents[i], pass->err);
		if (regions->size)
			regions->records = memcpy(room, regions->records, size * sizeof(half));
	}
	return ret;
}

static int read_chunk(struct pass *pass)
{
	size_t width = pass->backbone->feature_count, listed = pass->count;
	struct backbone source = *pass->backbone;
	int ret = catalog_begin_read(pass->catalog, pass->err);

	if (!ret)
		ret = trained_find_features(&pass->trained, pass->catalog, &source, pass->err);
	pass->count = 0;
	for (size_t i = 0; ret >= 0 && i < listed; i++) {
		const half *features;

		ret = features_read(pass->catalog, &source, pass->contents[i], &features,
				    pass->err);
		if (ret > 0) {
			memcpy(pass->features + pass->count * width, features,
			       width * sizeof(*features));
			pass->contents[pass->count++] = pass->contents[i];
		} else if (ret == ERROR_DAMAGED_FEATURES) {
			pass->relabelling->damaged++;
			ret = 0;
		}
	}
	if (ret >= 0 && pass->trained.head.probes)
		ret = read_regions(pass);
	return catalog_end(pass->catalog, MIN(ret, 0), pass->err);
}

/* This gives the very scores that labelling the photo does. */
static int predict_photo(void *context, size_t index, int thread, struct error *err)
{
	struct pass *pass = context;
	const struct head *head = &pass->trained.head;

	return predict_labels(&pass->predictions[index], head, pass->trained.stored.kept,
			      pass->features + index * head->feature_count,
			      head->probes ? pass->regions[index] : (struct regions){ 0 }, err);
}

static int predict_piece(void *context, size_t index, int thread, struct error *err)
{
	struct pass *pass = context;
	const struct head *head = &pass->trained.head;
	size_t width = head->feature_count, classes = head->class_count, first = index * PIECE;
	size_t rows = MIN(pass->count - first, PIECE);
	float *features = malloc(rows * (width + classes) * sizeof(float)),
	      *scores = features + rows * width;
	int ret;

	if (!features)
		return error_memory(err);
	cpu_from_half(features, pass->features + first * width, rows * width);
	ret = matrix_multiply(scores, (int)classes, false, 1,
			      matrix_dense(features, (int)rows, (int)width),
			      matrix_transposed(head->weights, (int)width, (int)classes), err);
	for (size_t i = 0; !ret && i < rows; i++, scores += classes) {
		struct prediction *prediction = &pass->predictions[first + i];

		head_finish_scores(head, scores);
		prediction->count = head_choose(head, prediction->labels, pass->trained.stored.kept,
						scores, features + i * width);
	}
	free(features);
	return ret;
}

/* A photo may have been forgotten since the snapshot. */
static int drop_vanished(struct pass *pass)
{
	size_t count, kept = 0;
	int64_t *present;
	int ret = features_list(pass->catalog, pass->backbone->id, pass->first, pass->capacity,
				&present, &count, pass->err);

	for (size_t i = 0, at = 0; !ret && i < pass->count; i++) {
		while (at < count && present[at] < pass->contents[i])
			at++;
		if (at == count || present[at] != pass->contents[i])
			continue;
		pass->predictions[kept] = pass->predictions[i];
		pass->contents[kept++] = pass->contents[i];
	}
	pass->count = kept;
	free(present);
	return ret;
}

/* -ERESTART means that another version serves now. */
static int write_chunk(struct pass *pass, int64_t generation)
{
	int64_t now;
	int ret = catalog_begin_write(pass->catalog, pass->err);

	if (!ret)
		ret = heads_generation(pass->catalog, &now, pass->err);
	if (!ret)
		ret = now == generation ? drop_vanished(pass) : -ERESTART;
	if (!ret)
		ret = predictions_replace(pass->catalog, &pass->trained.stored, pass->contents,
					  pass->predictions, pass->count, pass->err);
	if (!ret && pass->count > FEW)
		ret = heads_touch_all(pass->catalog, pass->err);
	for (size_t i = 0; !ret && pass->count <= FEW && i < pass->count; i++)
		ret = content_touch(pass->catalog, pass->contents[i], pass->err);
	return catalog_end(pass->catalog, ret, pass->err);
}

static int run_chunks(struct pass *pass, int64_t generation)
{
	struct relabelling *relabelling = pass->relabelling;

	for (uint64_t seen = 0;; seen += pass->capacity) {
		int ret = list_chunk(pass);

		if (ret <= 0)
			return ret;
		if (relabelling->progress)
			relabelling->progress(relabelling->pool.context, seen,
					      pass->backbone->slots);
		if (!pass->count)
			continue;
		ret = pass->trained.deep ? run_suffix(pass) : 0;
		if (!ret)
			ret = read_chunk(pass);
		if (!ret && (pass->trained.head.probes || pass->trained.stored.tags))
			ret = thread_pool_run(&relabelling->pool, pass->count, predict_photo, pass,
					      pass->err);
		else if (!ret)
			ret = thread_pool_run(&relabelling->pool, DIV_ROUND_UP(pass->count, PIECE),
					      predict_piece, pass, pass->err);
		if (!ret && pass->count)
			ret = write_chunk(pass, generation);
		if (ret)
			return ret;
		relabelling->relabelled += pass->count;
	}
}

int relabel(const struct catalog_context *ctx, const struct backbone *backbone, const char *name,
	    struct relabelling *relabelling, struct error *err)
{
	size_t record = backbone->feature_count * sizeof(half);
	size_t capacity = MIN(DIV_ROUND_UP(CHUNK_BYTES, record), CHUNK_LIMIT);
	struct catalog *catalog = ctx->catalog;
	struct pass pass = { .ctx = ctx,
			     .catalog = catalog,
			     .backbone = backbone,
			     .relabelling = relabelling,
			     .err = err };
	int64_t generation;
	int ret;

	pass.features = malloc(capacity * record);
	pass.predictions = malloc(capacity * sizeof(*pass.predictions));
	ret = pass.features && pass.predictions ? -ERESTART : error_memory(err);
	while (ret == -ERESTART) {
		pass.last = 0;
		ret = heads_generation(catalog, &generation, err);
		if (!ret)
			ret = trained_load(&pass.trained, catalog, backbone, name, 0, err);
		pass.capacity = pass.trained.deep ? MIN(capacity, DEEP_CHUNK) : capacity;
		if (pass.trained.head.probes)
			pass.capacity = MIN(capacity, WORDS_CHUNK);
		if (ret > 0)
			ret = run_chunks(&pass, generation);
		release_suffix(&pass);
		trained_release(&pass.trained);
	}
	free(pass.contents);
	free(pass.predictions);
	free(pass.features);
	free(pass.regions);
	return ret;
}
