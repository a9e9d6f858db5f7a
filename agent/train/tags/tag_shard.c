// SPDX-License-Identifier: MIT
#include "train/tags/tag_shard.h"

#include <math.h>
#include <stdlib.h>

#include "ingest/trained_heads.h"
#include "kernels/cpu/vector.h"
#include "train/linear/ridge.h"
#include "train/tags/members.h"

/* So many photos stand for the library, and so many of their descriptors for its covariance. */
#define SAMPLED_PHOTOS 1000
#define SUMMED_DESCRIPTORS 4000

/*
 * How much more a descriptor counts, as a logarithm, for each deviation by which it suits better.
 */
#define SHARPNESS 2.0f

struct sampled_photo {
	int64_t content;
	float *features;
	struct regions regions;
};

/* It is all in the shard's own memory. */
struct tag_shard {
	size_t width;
	bool reads_regions;
	struct backbone region_cache;
	struct sampled_photo *sample; /* in order of content */
	size_t sample_count;
	struct tag_members members;

	/* Room for one photo. */
	float *features, *descriptors, *products;
};

/* Fill the descriptors, and return how many there are. */
static size_t describe(struct tag_shard *tags, const float *features, struct regions regions)
{
	size_t width = tags->width, count = regions.size / regions_size(1, width);
	float gain = tags->reads_regions ? 1 / cpu_length(features, width) : 1;

	if (count)
		regions_decode(tags->descriptors, regions, features, width);
	for (size_t i = 0; i < MAX(count, 1); i++)
		for (size_t k = 0; k < width; k++) {
			float *value = &tags->descriptors[i * width + k];

			*value = count ? (*value + gain * features[k]) / 2 : gain * features[k];
		}
	return MAX(count, 1);
}

static int read_sample(struct tag_shard *tags, struct shard *shard, struct error *err)
{
	struct catalog *catalog = shard->ctx->catalog;
	struct memory_pool *pool = &shard->own_memory;
	int64_t *contents = NULL;
	size_t count = 0;
	int ret = features_sample(catalog, shard->backbone->id, NULL, SAMPLED_PHOTOS, &contents,
				  &count, err);

	tags->sample = pool_calloc(pool, count, sizeof(*tags->sample));
	if (count)
		qsort(contents, count, sizeof(*contents), compare_ids);
	for (size_t i = 0; ret >= 0 && !pool->failed && i < count; i++) {
		ret = features_load(catalog, shard->backbone, contents[i], tags->features, err);
		if (ret > 0)
			tags->sample[tags->sample_count++] = (struct sampled_photo){
				.content = contents[i],
				.features = pool_copy(pool, tags->features,
						      tags->width * sizeof(float)),
			};
		else if (ret == ERROR_DAMAGED_FEATURES)
			ret = 0;
	}
	for (size_t i = 0; ret >= 0 && !pool->failed && i < tags->sample_count; i++) {
		struct regions *regions = &tags->sample[i].regions;

		ret = regions_read(regions, catalog, &tags->region_cache, tags->sample[i].content,
				   err);
		if (regions->size)
			regions->records =
				pool_copy(pool, regions->records, regions->size * sizeof(half));
	}
	free(contents);
	return pool->failed ? error_memory(err) : MIN(ret, 0);
}

/* Each photo has a weight of 1, and gives some of its descriptors in turn. */
static int list_descriptors(struct examples *rows, struct tag_shard *tags, struct shard *shard,
			    struct error *err)
{
	size_t most = SUMMED_DESCRIPTORS / MAX(tags->sample_count, 1), turn = 0;
	half *rounded = pool_calloc(&shard->result_memory, tags->width, sizeof(half));
	int ret = examples_reserve(rows, SUMMED_DESCRIPTORS, SIZE_MAX,
				   catalog_folder(shard->ctx->catalog), err);

	if (!ret && !rounded)
		ret = error_memory(err);
	for (size_t i = 0; !ret && i < tags->sample_count; i++) {
		size_t count = describe(tags, tags->sample[i].features, tags->sample[i].regions);
		size_t used = MIN(count, most);

		for (size_t k = 0; !ret && k < used; k++) {
			size_t index = (turn + k * count / used) % count;

			cpu_to_half(rounded, tags->descriptors + index * tags->width, tags->width);
			ret = examples_append(rows, &(struct example){ .weight = 1 / (float)used },
					      err);
			if (!ret)
				ret = examples_keep_features(rows, rows->count - 1, rounded, err);
		}
		turn++;
	}
	return ret;
}

static int sum_sample(struct open_tags_result *result, struct tag_shard *tags, struct shard *shard,
		      struct error *err)
{
	struct examples rows;
	struct sums sums = { 0 };
	int ret;

	examples_init(&rows, tags->width);
	rows.head.independent = true; /* so that rows with no label count */
	ret = list_descriptors(&rows, tags, shard, err);
	if (!ret)
		ret = sums_init(&sums, &rows, err);
	if (!ret)
		ret = sums_add_examples(&sums, &rows, (struct span){ .end = rows.count },
					shard->pool, err);
	result->count = sums_packed_count(&sums);
	result->sums = pool_calloc(&shard->result_memory, result->count, sizeof(float));
	if (!ret && result->sums)
		sums_pack(result->sums, &sums);
	sums_release(&sums);
	examples_release(&rows);
	return ret;
}

static int prepare(struct tag_shard *tags, struct shard *shard, int serving_version,
		   struct error *err)
{
	size_t width = tags->width, most;
	float *centre = pool_calloc(&shard->result_memory, width, sizeof(float));
	int ret = 0;

	if (tags->reads_regions)
		ret = regions_find(shard->ctx->catalog, &tags->region_cache, shard->backbone, err);
	if (ret)
		return ret;
	most = 1 + tags->region_cache.feature_count / regions_size(1, width);
	tags->features = pool_calloc(&shard->own_memory, width + 1, sizeof(float));
	tags->descriptors = pool_calloc(&shard->own_memory, most * width, sizeof(float));
	tags->products = pool_calloc(&shard->own_memory, most, sizeof(float));
	if (!centre || shard->own_memory.failed)
		return error_memory(err);
	ret = read_sample(tags, shard, err);
	if (ret)
		return ret;
	for (size_t i = 0; i < tags->sample_count; i++)
		cpu_add_scaled(centre, tags->sample[i].features, 1 / (float)tags->sample_count,
			       width);
	return tag_members_list(&tags->members, shard, centre, serving_version, err);
}

static int open_tags(struct shard *shard, const void *request, void *result, struct error *err)
{
	struct tag_shard *tags = pool_calloc(&shard->own_memory, 1, sizeof(*tags));
	const struct open_tags_request *in = request;
	int ret;

	if (!shard->fetched)
		return error_malformed(err, "the examples have no features yet");
	if (!tags)
		return error_memory(err);
	tags->width = shard->backbone->feature_count;
	tags->reads_regions = in->reads_regions;
	ret = catalog_begin_read(shard->ctx->catalog, err);
	if (!ret)
		ret = prepare(tags, shard, in->serving_version, err);
	ret = catalog_end(shard->ctx->catalog, ret, err);
	if (ret)
		return ret;
	shard->tags = tags;
	return sum_sample(result, tags, shard, err);
}

static const struct struct_field open_request_fields[] = {
	FIELD_BOOL(struct open_tags_request, reads_regions),
	FIELD_INT(struct open_tags_request, serving_version, 0, INT32_MAX),
};

static const struct struct_field open_result_fields[] = {
	FIELD_ARRAY(struct open_tags_result, sums, count),
};

const struct shard_op open_tags_op = {
	.name = "open_tags",
	.request = &(const struct struct_type)STRUCT_TYPE(struct open_tags_request,
							  open_request_fields),
	.result =
		&(const struct struct_type)STRUCT_TYPE(struct open_tags_result, open_result_fields),
	.run = open_tags,
	.state = SHARD_CLASSIFIED,
	.next = SHARD_DELIVERED,
};

static const struct struct_field batch_fields[] = {
	FIELD_INT(struct tag_batch, first, 0, CLASS_LIMIT),
	FIELD_INT(struct tag_batch, count, 1, TAG_BATCH),
	FIELD_FLOATS(struct tag_batch, directions, value_count),
};
static const struct struct_type batch_type = STRUCT_TYPE(struct tag_batch, batch_fields);

static int check_batch(const struct shard *shard, const struct tag_batch *batch,
		       bool needs_directions, struct error *err)
{
	size_t size = batch->count * TAG_FITS * examples_width(&shard->examples);

	if (!shard->tags || batch->first + batch->count > shard->examples.head.class_count ||
	    (batch->value_count != size && (batch->value_count || needs_directions)))
		return error_malformed(err, "there are no such tags");
	return 0;
}

/* Takes a member of the batch's tag @index, whose @count descriptors have been filled. */
typedef void member_visitor(struct tag_shard *tags, const struct tag_batch *batch, size_t index,
			    const struct tag_member *member, size_t count, void *context);

static int visit_members(struct shard *shard, const struct tag_batch *batch, member_visitor *visit,
			 void *context, struct error *err)
{
	const struct examples *examples = &shard->examples;
	struct catalog *catalog = shard->ctx->catalog;
	struct tag_shard *tags = shard->tags;
	const size_t *starts = tags->members.starts + batch->first;
	int ret = catalog_begin_read(catalog, err);

	for (size_t i = starts[0]; !ret && i < starts[batch->count]; i++) {
		const struct tag_member *member = &tags->members.all[i];
		struct regions regions;

		ret = examples_read(examples, tags->features,
				    span_of_one(member->example - examples->items), err);
		if (!ret)
			ret = regions_read(&regions, catalog, &tags->region_cache,
					   member->example->content, err);
		if (!ret)
			visit(tags, batch, member->target.class - batch->first, member,
			      describe(tags, tags->features, regions), context);
	}
	return catalog_end(catalog, ret, err);
}

static const float *direction_of(const struct tag_shard *tags, const struct tag_batch *batch,
				 size_t index, int fit)
{
	return batch->directions + (index * TAG_FITS + fit) * (tags->width + 1);
}

/* Fill the products of @count descriptors with @direction, and return the photo's score. */
static float multiply(struct tag_shard *tags, const float *direction, size_t count)
{
	float best = -INFINITY;

	for (size_t i = 0; i < count; i++) {
		tags->products[i] =
			cpu_dot(tags->descriptors + i * tags->width, direction, tags->width);
		best = fmaxf(best, tags->products[i]);
	}
	return best + direction[tags->width];
}

/* Turn the products into weights that add up to 1. */
static void weigh_descriptors(float *products, size_t count)
{
	float mean = 0, variance = 1e-12f;

	for (size_t i = 0; i < count; i++)
		mean += products[i] / (float)count;
	for (size_t i = 0; i < count; i++)
		variance += (products[i] - mean) * (products[i] - mean) / (float)count;
	for (size_t i = 0; i < count; i++)
		products[i] = SHARPNESS * (products[i] - mean) / sqrtf(variance);
	cpu_softmax(products, count);
}

static void add_member(struct tag_shard *tags, const struct tag_batch *batch, size_t index,
		       const struct tag_member *member, size_t count, void *sums)
{
	size_t width = tags->width;

	for (int fit = 0; fit < TAG_FITS; fit++) {
		size_t row = (index * TAG_FITS + fit) * 2 + member->target.negative;
		float *sum = (float *)sums + row * (width + 1);

		if (fit == member->fold)
			continue;
		if (batch->value_count)
			multiply(tags, direction_of(tags, batch, index, fit), count);
		else
			memset(tags->products, 0, count * sizeof(float));
		weigh_descriptors(tags->products, count);
		for (size_t i = 0; i < count; i++)
			cpu_add_scaled(sum, tags->descriptors + i * width, tags->products[i],
				       width);
		sum[width]++;
	}
}

static int sum_tags(struct shard *shard, const void *request, void *result, struct error *err)
{
	const struct tag_batch *batch = request;
	struct tag_sums *out = result;
	int ret = check_batch(shard, batch, false, err);

	if (ret)
		return ret;
	out->count = batch->count * TAG_FITS * 2 * examples_width(&shard->examples);
	out->values = pool_calloc(&shard->result_memory, out->count, sizeof(float));
	if (!out->values)
		return error_memory(err);
	return visit_members(shard, batch, add_member, out->values, err);
}

static const struct struct_field sums_fields[] = { FIELD_FLOATS(struct tag_sums, values, count) };

const struct shard_op sum_tags_op = {
	.name = "sum_tags",
	.request = &batch_type,
	.result = &(const struct struct_type)STRUCT_TYPE(struct tag_sums, sums_fields),
	.run = sum_tags,
	.state = SHARD_DELIVERED,
};

static void score_member(struct tag_shard *tags, const struct tag_batch *batch, size_t index,
			 const struct tag_member *member, size_t count, void *context)
{
	const float *without = direction_of(tags, batch, index, member->fold);
	float score = multiply(tags, direction_of(tags, batch, index, FINAL_FIT), count);
	struct tag_scores *scores = (struct tag_scores *)context + index;
	bool negative = member->target.negative;

	if (cpu_dot(without, without, tags->width) > 0)
		histogram_count(negative ? &scores->held_out_negative : &scores->held_out,
				multiply(tags, without, count));
	if (!negative)
		histogram_count(&scores->learned, score);
	if (member->earlier == GIVEN_BEFORE)
		histogram_count(&scores->given_before, score);
	if (member->earlier == MISSED_BEFORE)
		histogram_count(&scores->missed_before, score);
}

struct sample_scoring {
	const struct tag_shard *tags;
	const struct tag_batch *batch;
	struct tag_scores *scores;
};

/* This scores as the head will, from the regions as they are stored. */
static int score_sample(void *context, size_t index, int thread, struct error *err)
{
	const struct sample_scoring *scoring = context;
	const struct tag_shard *tags = scoring->tags;
	const float *direction = direction_of(tags, scoring->batch, index, FINAL_FIT);
	const size_t *starts = tags->members.starts + scoring->batch->first + index;
	size_t width = tags->width, count = starts[1] - starts[0];
	struct region_probe probe = { .rotated = malloc(width * sizeof(float)) };
	int64_t *own = calloc(count + 1, sizeof(*own));
	int ret = probe.rotated && own ? 0 : error_memory(err);

	if (ret)
		goto out;
	for (size_t i = 0; i < count; i++)
		own[i] = tags->members.all[starts[0] + i].example->content;
	qsort(own, count, sizeof(*own), compare_ids);
	if (tags->reads_regions)
		region_probe_set(&probe, direction, width);
	for (size_t i = 0; i < tags->sample_count; i++) {
		const struct sampled_photo *photo = &tags->sample[i];
		float score = cpu_dot(direction, photo->features, width);

		if (bsearch(&photo->content, own, count, sizeof(*own), compare_ids))
			continue;
		if (tags->reads_regions) {
			score /= cpu_length(photo->features, width);
			score = (score +
				 regions_best_product(photo->regions, &probe, width, score)) /
				2;
		}
		histogram_count(&scoring->scores[index].library, score + direction[width]);
	}
out:
	free(own);
	free(probe.rotated);
	return ret;
}

static int score_tags(struct shard *shard, const void *request, void *result, struct error *err)
{
	struct sample_scoring scoring = { .tags = shard->tags, .batch = request };
	struct tag_scores_result *out = result;
	int ret = check_batch(shard, scoring.batch, true, err);

	if (ret)
		return ret;
	out->count = scoring.batch->count;
	out->tags = pool_calloc(&shard->result_memory, out->count, sizeof(*out->tags));
	if (!out->tags)
		return error_memory(err);
	scoring.scores = out->tags;
	ret = thread_pool_run(shard->pool, out->count, score_sample, &scoring, err);
	if (ret)
		return ret;
	return visit_members(shard, scoring.batch, score_member, out->tags, err);
}

static const struct struct_field scores_fields[] = {
	FIELD_ARRAY(struct tag_scores_result, tags, count),
};

const struct shard_op score_tags_op = {
	.name = "score_tags",
	.request = &batch_type,
	.result = &(const struct struct_type)STRUCT_TYPE(struct tag_scores_result, scores_fields),
	.run = score_tags,
	.state = SHARD_DELIVERED,
};
