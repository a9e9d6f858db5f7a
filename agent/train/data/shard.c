// SPDX-License-Identifier: MIT
#include "train/data/shard.h"

#include <stdlib.h>

#include "catalog/features.h"
#include "catalog/head_versions.h"

#define SURVEYED_PHOTOS 200

/* The solver is checked this often, so that work for one that has gone ends. */
#define PHOTOS_BETWEEN_CHECKS 64

static const struct struct_field packed_fields[] = { FIELD_BYTES(struct packed, bytes) };
const struct struct_type packed_type = STRUCT_TYPE(struct packed, packed_fields);

static const struct struct_field hash_fields[] = { FIELD_ARRAY(struct hash_list, hashes, count) };
const struct struct_type hash_list_type = STRUCT_TYPE(struct hash_list, hash_fields);

int shard_run(struct shard *shard, const struct shard_op *op, const void *request, void **result,
	      struct error *err)
{
	int ret;

	if (shard->state < op->state || shard->state > MAX(op->state, op->latest))
		return error_malformed(err, "the request is out of turn");
	pool_release(&shard->result_memory);
	shard->packed.size = 0;
	*result = pool_calloc(&shard->result_memory, 1, op->result ? op->result->size : 0);
	if (!*result)
		return error_memory(err);
	ret = op->run(shard, request, *result, err);
	if (ret)
		return ret;
	if (shard->result_memory.failed || shard->packed.failed)
		return error_memory(err);
	shard->state = MAX(shard->state, op->next);
	return 0;
}

static void list_contents(struct bytes *list, const struct examples *examples, size_t count)
{
	int64_t *contents = bytes_extend(list, count * sizeof(*contents));

	if (!contents)
		return;
	for (size_t i = 0; i < count; i++)
		contents[i] = examples->items[i].content;
	qsort(contents, count, sizeof(*contents), compare_ids);
}

int provenance_list(struct provenance *provenance, const struct examples *examples,
		    struct error *err)
{
	list_contents(&provenance->learned, examples, examples->count);
	list_contents(&provenance->held_out, examples, examples->folds[0].end);
	return provenance->learned.failed || provenance->held_out.failed ? error_memory(err) : 0;
}

void provenance_release(struct provenance *provenance)
{
	bytes_release(&provenance->learned);
	bytes_release(&provenance->held_out);
}

struct found_photos {
	struct word_list *paths;
	double bytes;
	struct error *err;
};

static int add_photo(void *context, const struct photo *photo)
{
	struct found_photos *found = context;

	found->bytes += (double)photo->stamp.size;
	return word_list_add_copy(found->paths, photo->path, found->err);
}

int shard_find_photo(const struct shard *shard, const struct example *example,
		     struct word_list *paths, struct error *err)
{
	struct found_photos found = { .paths = paths, .err = err };

	return photos_visit_sources(shard->ctx->catalog, example->content, 1, add_photo, &found,
				    err);
}

int shard_survey(struct shard *shard, size_t *lacking, double *photo_bytes, struct error *err)
{
	size_t count = shard->examples.count, stride = DIV_ROUND_UP(count, SURVEYED_PHOTOS);
	struct catalog *catalog = shard->ctx->catalog;
	struct word_list paths = { 0 };
	struct found_photos found = { .paths = &paths, .err = err };
	int ret = catalog_begin_read(catalog, err);

	*lacking = 0;
	for (size_t i = 0; ret >= 0 && i < count; i++) {
		int64_t content = shard->examples.items[i].content;

		ret = features_exist(catalog, shard->backbone->id, content, err);
		*lacking += !ret;
		if (ret >= 0 && i % stride == 0)
			ret = photos_visit_sources(catalog, content, 1, add_photo, &found, err);
	}
	*photo_bytes = found.bytes / (double)MAX(paths.count, 1);
	word_list_release(&paths);
	return catalog_end(catalog, MIN(ret, 0), err);
}

static int check_solver(void *context, const struct row *row, struct error *err)
{
	struct shard *shard = context;

	if (shard->ctx->counts.photos % PHOTOS_BETWEEN_CHECKS)
		return 0;
	return shard->send_part(shard->part_context, NULL, err);
}

int shard_extract(struct shard *shard, row_report *report, void *context, struct error *err)
{
	struct catalog_context *ctx = shard->ctx;
	struct word_list paths = { 0 };
	int ret;

	if (!ctx->label)
		return 0;
	ret = catalog_begin_read(ctx->catalog, err);
	for (size_t i = 0; ret >= 0 && i < shard->examples.count; i++) {
		const struct example *example = &shard->examples.items[i];

		ret = features_exist(ctx->catalog, shard->backbone->id, example->content, err);
		if (!ret)
			ret = shard_find_photo(shard, example, &paths, err);
	}
	ret = catalog_end(ctx->catalog, MIN(ret, 0), err);
	if (!ret && paths.count)
		ret = ctx->label(ctx, &paths, report ?: check_solver, report ? context : shard,
				 err);
	word_list_release(&paths);
	return ret;
}
