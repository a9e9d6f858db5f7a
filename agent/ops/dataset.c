// SPDX-License-Identifier: MIT
#include "ops/dataset.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "catalog/taught_labels.h"
#include "exchange/records.h"
#include "kernels/resample.h"
#include "ingest/cache_fill.h"
#include "ops/model_description.h"

struct listing {
	const struct catalog_context *ctx;
	const char *head;
	json_t *examples, *labels;
	int64_t last, seen;
	struct error *err;
};

static int add_label(void *context, const struct taught *taught)
{
	struct listing *listing = context;

	if (taught->negative || taught->flagged || strcmp(taught->head, listing->head) != 0)
		return 0;
	return json_array_append_new(listing->labels, records_string(taught->label)) ?
		error_memory(listing->err) :
		0;
}

static int add_example(void *context, const struct photo *photo)
{
	struct listing *listing = context;
	char hex[DIGEST_HEX_SIZE];
	json_t *example;

	listing->last = photo->id;
	listing->seen++;
	if (photo_problem(photo))
		return 0;
	example = json_pack("{sI ss sI s[]}", "id", (json_int_t)photo->id, "sha256",
			    digest_to_hex(&photo->content.digest, hex), "size",
			    (json_int_t)photo->stamp.size, "labels");
	if (json_array_append_new(listing->examples, example) ||
	    records_set_path(example, photo->path, false))
		return error_memory(listing->err);
	listing->labels = json_object_get(example, "labels");
	if (!listing->head)
		return 0;
	return taught_visit_content(listing->ctx->catalog, photo->content.id, add_label, listing,
				    listing->err);
}

int supply_list(json_t **page, const struct catalog_context *ctx, const char *head, int64_t after,
		int64_t limit, struct error *err)
{
	struct listing listing = { .ctx = ctx, .head = head, .examples = json_array(), .err = err };
	int ret = catalog_begin_read(ctx->catalog, err);

	if (!ret)
		ret = photos_visit_after(ctx->catalog, after, limit, head, add_example, &listing,
					 err);
	*page = json_pack("{so so?}", "examples", listing.examples, "next",
			  listing.seen == limit ? json_integer(listing.last) : NULL);
	if (!ret && !*page)
		ret = error_memory(err);
	return catalog_end(ctx->catalog, ret, err);
}

struct item {
	int64_t content; /* 0 if it cannot be had */
	struct original original;
	struct bytes data;
	int width, height; /* of pixels */
	struct error problem;
};

struct making {
	const struct catalog_context *ctx;
	const struct supply_order *order;
	const struct thread_pool *pool;
	struct item items[SUPPLY_LIMIT];
	size_t count;
	size_t size; /* of each item at most, but for originals */
	struct cache_fill refill;
	struct decoder *decoders[]; /* by thread */
};

/* Returns the bytes that it will take, or an error. */
static int64_t find_item(struct making *making, struct item *item, int64_t id,
			 const struct stored_design *design, struct error *err)
{
	struct catalog *catalog = making->ctx->catalog;
	char path[PATH_MAX];
	struct photo photo;
	int ret = photo_find_by_id(catalog, &photo, id, path, err);

	if (ret <= 0 || photo.deleted || photo_problem(&photo)) {
		error_format(&item->problem, "the agent's libraries have no photo %" PRId64, id);
		return MIN(ret, 0);
	}
	item->content = photo.content.id;
	item->original = (struct original){ .path = strdup(path), .digest = photo.content.digest };
	if (!item->original.path)
		return error_memory(err);
	ret = design->id ? copy_load(catalog, design, item->content, &item->original.copy, err) : 0;
	if (ret < 0)
		return ret;
	return (int64_t)making->size ?: photo.stamp.size;
}

static int find_items(struct making *making, struct error *err)
{
	const struct catalog_context *ctx = making->ctx;
	struct stored_design design = { 0 };
	int ret = catalog_begin_read(ctx->catalog, err);

	if (!ret && making->order->form == SUPPLY_PIXELS)
		ret = design_find(ctx->catalog, &design, &ctx->labeller->backbone.copies.design,
				  err);
	for (size_t bytes = 0;
	     ret >= 0 && bytes < SUPPLY_BYTES && making->count < making->order->count;
	     making->count++) {
		int64_t size = find_item(making, &making->items[making->count],
					 making->order->ids[making->count], &design, err);

		ret = (int)MIN(size, 0);
		bytes += size;
	}
	return catalog_end(ctx->catalog, MIN(ret, 0), err);
}

static int read_original(void *context, size_t index, int thread, struct error *err)
{
	struct making *making = context;
	struct item *item = &making->items[index];

	if (item->content)
		photo_read(&item->data, making->ctx, item->original.path, &item->original.digest,
			   &item->problem);
	return 0;
}

static void take_pixels(struct item *item, const struct picture *picture)
{
	struct upright upright = picture_upright(picture);
	uint8_t *out = bytes_extend(&item->data, 3 * upright.width * upright.height);

	item->width = (int)upright.width;
	item->height = (int)upright.height;
	for (ptrdiff_t y = 0; out && y < upright.height; y++)
		for (ptrdiff_t x = 0; x < upright.width; x++, out += 3)
			memcpy(out, upright.corner + x * upright.right + y * upright.down, 3);
}

static int make_pixels(void *context, size_t index, int thread, struct error *err)
{
	struct making *making = context;
	struct decode_settings settings = making->ctx->limits;
	struct decoder **decoder = &making->decoders[thread];
	struct picture picture = { .pixels = malloc(making->size / 3 * PIXEL_BYTES) };
	struct item *item = &making->items[index];
	bool equipped;

	settings.preprocess = making->ctx->labeller->model->config.preprocess;
	*decoder = *decoder ?: decoder_create(&settings);
	equipped = *decoder && picture.pixels;
	if (equipped && item->content &&
	    !original_decode(&item->original, &picture, making->ctx, *decoder, NULL,
			     &item->problem))
		take_pixels(item, &picture);
	free(picture.pixels);
	return equipped ? 0 : error_memory(err);
}

static void take_record(struct cache_fill *refill, int64_t content, const half *record)
{
	struct making *making = container_of(refill, struct making, refill);

	for (struct item *item = making->items; item < making->items + making->count; item++)
		if (item->content == content && !item->data.size)
			bytes_add(&item->data, record, making->size);
}

static int read_features(struct making *making, const int64_t *contents, size_t count,
			 struct error *err)
{
	struct catalog *catalog = making->ctx->catalog;
	int ret = catalog_begin_read(catalog, err);
	const half *features;

	for (size_t i = 0; ret >= 0 && i < count; i++) {
		ret = cache_read(catalog, &making->ctx->labeller->backbone, contents[i], &features,
				 err);
		if (ret > 0)
			take_record(&making->refill, contents[i], features);
	}
	return catalog_end(catalog, MIN(ret, 0), err);
}

static int make_activations(struct making *making, struct error *err)
{
	const struct model *model = making->ctx->labeller->model;
	int next = making->order->block + 1, ret;
	bool last = next == graph_backbone(&model->graph).end;
	struct split split = last ? (struct split){ 0 } : split_make(model, next, CODING_FP16);
	int64_t contents[SUPPLY_LIMIT];
	size_t count = 0;

	for (size_t i = 0; i < making->count; i++)
		if (making->items[i].content)
			contents[count++] = making->items[i].content;
	making->refill = (struct cache_fill){ .ctx = making->ctx,
					      .pool = making->pool,
					      .split = &split,
					      .deliver = take_record,
					      .afresh = making->order->afresh };
	ret = last ? read_features(making, contents, count, err) :
		     cache_fill_run(&making->refill, contents, count, err);
	cache_fill_release(&making->refill);
	making->refill.split = NULL;

	for (struct item *item = making->items; item < making->items + making->count; item++) {
		if (!item->content)
			continue;
		if (last)
			error_format(&item->problem, "%s has no features yet", item->original.path);
		else if (making->refill.unreadable == 1)
			item->problem = making->refill.problem;
		else
			error_format(&item->problem, "%s is gone, has changed or cannot be read",
				     item->original.path);
	}
	return ret;
}

static json_t *describe_item(const struct item *item, int64_t id)
{
	char hex[DIGEST_HEX_SIZE];

	if (!item->data.size)
		return json_pack("{sI so}", "id", (json_int_t)id, "error",
				 records_string(item->problem.message));
	return json_pack("{sI ss sI so*}", "id", (json_int_t)id, "sha256",
			 digest_to_hex(&item->original.digest, hex), "size",
			 (json_int_t)item->data.size, "shape",
			 item->width ? json_pack("[iii]", item->height, item->width, 3) : NULL);
}

static int pack(struct message *batch, const struct making *making, double seconds,
		struct error *err)
{
	const struct graph *graph = &making->ctx->labeller->model->graph;
	json_t *items = json_array();

	for (size_t i = 0; i < making->count; i++) {
		const struct item *item = &making->items[i];
		json_t *described = describe_item(item, making->order->ids[i]);

		if (item->data.size && making->order->form == SUPPLY_ACTIVATIONS)
			batch->data.failed |= json_object_set_new(
				described, "shape", blueprint_shape(graph, making->order->block));
		batch->data.failed |= json_array_append_new(items, described) || item->data.failed;
		bytes_add(&batch->data, item->data.data, item->data.size);
	}
	return message_add(batch,
			   json_pack("{so sI sf}", "items", items, "computed",
				     (json_int_t)making->refill.computed, "seconds", seconds),
			   err);
}

int supply_batch(struct message *batch, const struct catalog_context *ctx,
		 const struct supply_order *order, const struct thread_pool *pool,
		 struct error *err)
{
	struct making *making =
		calloc(1, sizeof(*making) + pool->threads * sizeof(struct decoder *));
	const struct graph *graph = &ctx->labeller->model->graph;
	struct block_range block = { .first = order->block, .end = order->block + 1 };
	double start = clock_seconds();
	int ret;

	*batch = (struct message){ .fields = json_object() };
	if (!making)
		return error_memory(err);
	making->ctx = ctx;
	making->order = order;
	making->pool = pool;
	if (order->form == SUPPLY_ACTIVATIONS)
		making->size = shape_size(graph_output_shape(graph, block)) * sizeof(half);
	else if (order->form == SUPPLY_PIXELS)
		making->size = shape_size(graph->nodes[0].shape);

	ret = find_items(making, err);
	if (!ret && order->form == SUPPLY_ACTIVATIONS)
		ret = make_activations(making, err);
	else if (!ret)
		ret = thread_pool_run(pool, making->count,
				      order->form == SUPPLY_PIXELS ? make_pixels : read_original,
				      making, err);
	if (!ret)
		ret = pack(batch, making, clock_seconds() - start, err);

	for (size_t i = 0; i < making->count; i++) {
		original_release(&making->items[i].original);
		bytes_release(&making->items[i].data);
	}
	for (int i = 0; i < pool->threads; i++)
		decoder_destroy(making->decoders[i]);
	free(making);
	return ret;
}
