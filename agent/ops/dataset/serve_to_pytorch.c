// SPDX-License-Identifier: MIT
#include "ops/dataset/serve_to_pytorch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "catalog/taught_labels.h"
#include "exchange/records.h"
#include "kernels/resample.h"
#include "ingest/fill_activation_caches.h"
#include "ops/dataset/model_description.h"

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

int dataset_list(json_t **page, const struct catalog_context *ctx, const char *head, int64_t after,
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

struct batch_builder {
	const struct catalog_context *ctx;
	const struct batch_request *request;
	const struct thread_pool *pool;
	struct item items[BATCH_PHOTO_LIMIT];
	size_t count;
	size_t size; /* of each item at most, but for originals */
	struct cache_fill fill;
	struct decoder *decoders[]; /* by thread */
};

/* Returns the bytes that it will take, or an error. */
static int64_t find_item(struct batch_builder *builder, struct item *item, int64_t id,
			 const struct stored_design *design, struct error *err)
{
	struct catalog *catalog = builder->ctx->catalog;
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
	return (int64_t)builder->size ?: photo.stamp.size;
}

static int find_items(struct batch_builder *builder, struct error *err)
{
	const struct catalog_context *ctx = builder->ctx;
	struct stored_design design = { 0 };
	int ret = catalog_begin_read(ctx->catalog, err);

	if (!ret && builder->request->form == BATCH_PIXELS)
		ret = design_find(ctx->catalog, &design, &ctx->labeller->backbone.copies.design,
				  err);
	for (size_t bytes = 0;
	     ret >= 0 && bytes < BATCH_BYTES && builder->count < builder->request->count;
	     builder->count++) {
		int64_t size = find_item(builder, &builder->items[builder->count],
					 builder->request->ids[builder->count], &design, err);

		ret = (int)MIN(size, 0);
		bytes += size;
	}
	return catalog_end(ctx->catalog, MIN(ret, 0), err);
}

static int read_original(void *context, size_t index, int thread, struct error *err)
{
	struct batch_builder *builder = context;
	struct item *item = &builder->items[index];

	if (item->content)
		photo_read(&item->data, builder->ctx, item->original.path, &item->original.digest,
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
	struct batch_builder *builder = context;
	struct decode_settings settings = builder->ctx->limits;
	struct decoder **decoder = &builder->decoders[thread];
	struct picture picture = { .pixels = malloc(builder->size / 3 * PIXEL_BYTES) };
	struct item *item = &builder->items[index];
	bool has_memory;

	settings.preprocess = builder->ctx->labeller->model->config.preprocess;
	*decoder = *decoder ?: decoder_create(&settings);
	has_memory = *decoder && picture.pixels;
	if (has_memory && item->content &&
	    !original_decode(&item->original, &picture, builder->ctx, *decoder, NULL,
			     &item->problem))
		take_pixels(item, &picture);
	free(picture.pixels);
	return has_memory ? 0 : error_memory(err);
}

static void take_record(struct cache_fill *fill, int64_t content, const half *record)
{
	struct batch_builder *builder = container_of(fill, struct batch_builder, fill);

	for (struct item *item = builder->items; item < builder->items + builder->count; item++)
		if (item->content == content && !item->data.size)
			bytes_add(&item->data, record, builder->size);
}

static int read_features(struct batch_builder *builder, const int64_t *contents, size_t count,
			 struct error *err)
{
	struct catalog *catalog = builder->ctx->catalog;
	int ret = catalog_begin_read(catalog, err);
	const half *features;

	for (size_t i = 0; ret >= 0 && i < count; i++) {
		ret = cache_read(catalog, &builder->ctx->labeller->backbone, contents[i], &features,
				 err);
		if (ret > 0)
			take_record(&builder->fill, contents[i], features);
	}
	return catalog_end(catalog, MIN(ret, 0), err);
}

static int make_activations(struct batch_builder *builder, struct error *err)
{
	const struct model *model = builder->ctx->labeller->model;
	int next = builder->request->block + 1, ret;
	bool last = next == graph_backbone(&model->graph).end;
	struct split split = last ? (struct split){ 0 } : split_make(model, next, CODING_FP16);
	int64_t contents[BATCH_PHOTO_LIMIT];
	size_t count = 0;

	for (size_t i = 0; i < builder->count; i++)
		if (builder->items[i].content)
			contents[count++] = builder->items[i].content;
	builder->fill = (struct cache_fill){ .ctx = builder->ctx,
					     .pool = builder->pool,
					     .split = &split,
					     .deliver = take_record,
					     .afresh = builder->request->afresh };
	ret = last ? read_features(builder, contents, count, err) :
		     cache_fill_run(&builder->fill, contents, count, err);
	cache_fill_release(&builder->fill);
	builder->fill.split = NULL;

	for (struct item *item = builder->items; item < builder->items + builder->count; item++) {
		if (!item->content)
			continue;
		if (last)
			error_format(&item->problem, "%s has no features yet", item->original.path);
		else if (builder->fill.unreadable == 1)
			item->problem = builder->fill.problem;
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

static int pack(struct batch *batch, const struct batch_builder *builder, double seconds,
		struct error *err)
{
	const struct graph *graph = &builder->ctx->labeller->model->graph;
	json_t *items = json_array();

	for (size_t i = 0; i < builder->count; i++) {
		const struct item *item = &builder->items[i];
		json_t *described = describe_item(item, builder->request->ids[i]);

		if (item->data.size && builder->request->form == BATCH_ACTIVATIONS)
			batch->data.failed |= json_object_set_new(
				described, "shape",
				model_describe_shape(graph, builder->request->block));
		batch->data.failed |= json_array_append_new(items, described) || item->data.failed;
		bytes_add(&batch->data, item->data.data, item->data.size);
	}
	batch->header = json_pack("{so sI sf}", "items", items, "computed",
				  (json_int_t)builder->fill.computed, "seconds", seconds);
	return batch->header && !batch->data.failed ? 0 : error_memory(err);
}

int dataset_make_batch(struct batch *batch, const struct catalog_context *ctx,
		       const struct batch_request *request, const struct thread_pool *pool,
		       struct error *err)
{
	struct batch_builder *builder =
		calloc(1, sizeof(*builder) + pool->threads * sizeof(struct decoder *));
	const struct graph *graph = &ctx->labeller->model->graph;
	struct block_range block = { .first = request->block, .end = request->block + 1 };
	double start = clock_seconds();
	int ret;

	*batch = (struct batch){ 0 };
	if (!builder)
		return error_memory(err);
	builder->ctx = ctx;
	builder->request = request;
	builder->pool = pool;
	if (request->form == BATCH_ACTIVATIONS)
		builder->size = shape_size(graph_output_shape(graph, block)) * sizeof(half);
	else if (request->form == BATCH_PIXELS)
		builder->size = shape_size(graph->nodes[0].shape);

	ret = find_items(builder, err);
	if (!ret && request->form == BATCH_ACTIVATIONS)
		ret = make_activations(builder, err);
	else if (!ret)
		ret = thread_pool_run(pool, builder->count,
				      request->form == BATCH_PIXELS ? make_pixels : read_original,
				      builder, err);
	if (!ret)
		ret = pack(batch, builder, clock_seconds() - start, err);

	for (size_t i = 0; i < builder->count; i++) {
		original_release(&builder->items[i].original);
		bytes_release(&builder->items[i].data);
	}
	for (int i = 0; i < pool->threads; i++)
		decoder_destroy(builder->decoders[i]);
	free(builder);
	return ret;
}
