/* SPDX-License-Identifier: MIT */
/* A whole training, in which one message between the solver and the shard is spoilt. */
#pragma once

#include "tests/fuzz/fuzz.h"

#include "catalog/features.h"
#include "catalog/taught_labels.h"
#include "kernels/cpu/vector.h"
#include "ops/train.h"
#include "rpc/codec.h"
#include "train/shard_table.h"

#define FEATURES 3
#define PHOTOS 24

static struct backbone backbone = { .feature_count = FEATURES };
static const struct thread_pool pool = { .threads = 1 };
static struct catalog *catalog;
static char folder[PATH_MAX];
static struct error err;

static struct {
	int countdown, how;
	struct slice with;
	struct shard shard;
	bool has_tags;
} fault;

static void add_photo(int number)
{
	float values[FEATURES] = { (float)(number % 3), (float)(number % 2),
				   (float)number / PHOTOS };
	char path[16];
	struct photo photo = { .path = path };
	struct taught taught = { .head = "h",
				 .label = (const char *[]){ "a", "b", "c" }[number % 3],
				 .negative = number == 5,
				 .taught_by = "" };
	half features[FEATURES];

	snprintf(path, sizeof(path), "/%d.jpg", number);
	cpu_to_half(features, values, FEATURES);
	require(!digest_memory(&photo.content.digest, path, strlen(path)));
	require(!content_store(catalog, &photo.content, &err) &&
		!photo_store(catalog, &photo, &err));
	taught.content = photo.content.id;
	require(features_store(catalog, &backbone, taught.content, features, &err) > 0);
	require(taught_add(catalog, &taught, -1, &err) > 0);
}

static void clean_up(void)
{
	catalog_close(catalog);
	scratch_remove(folder);
}

/* With a version that serves, so that the gate compares two. */
static void prepare(void)
{
	struct catalog_context ctx = { 0 };
	struct train_options options = {
		.head = "h", .memory = MIB, .publish = true, .pool = pool, .ctx = &ctx
	};
	struct train_report report;

	scratch_folder(folder);
	require(!catalog_open(&catalog, folder, CATALOG_CREATE, &err) && !atexit(clean_up));
	ctx.catalog = catalog;
	require(!catalog_begin_write(catalog, &err) &&
		!backbone_store(catalog, &backbone, true, &err));
	for (int i = 0; i < PHOTOS; i++)
		add_photo(i);
	require(!catalog_end(catalog, 0, &err) &&
		!train_head_here(&report, &backbone, &options, &err));
	train_report_release(&report);
}

/* Its bytes are overwritten from some place on, or replaced, or have bits flipped. */
static void spoil(struct bytes *data)
{
	struct slice with = fault.with;
	uint16_t place = 0;

	if (fault.countdown--)
		return;
	if (fault.how % 3 == 1) {
		data->size = 0;
		bytes_add(data, with.data, with.size);
		return;
	}
	slice_take(&with, &place, sizeof(place));
	for (size_t i = 0; i < with.size; i++) {
		uint8_t *byte = &data->data[(place + i) % data->size];

		*byte = fault.how % 3 ? *byte ^ with.data[i] : with.data[i];
	}
}

/* Pass a value through the codec, as between hosts. */
static int transmit(const struct struct_type *type, const void *value, void **copy,
		    struct memory_pool *memory, struct error *problem)
{
	struct bytes data = { 0 };

	codec_encode(&data, type, value);
	spoil(&data);
	*copy = pool_calloc(memory, 1, type ? type->size : 0);
	require(*copy && pool_adopt(memory, data.data));
	return codec_decode(bytes_slice(&data), type, *copy, memory, problem);
}

static int deliver(const struct shard_call *call, const struct struct_type *type, shard_taker *take,
		   const void *value, struct error *problem)
{
	struct memory_pool memory = { 0 };
	void *copy;
	int ret = transmit(type, value, &copy, &memory, problem);

	if (!ret && take)
		ret = take(call->context, 0, copy, problem);
	pool_release(&memory);
	return ret;
}

static int send_part(void *context, const void *part, struct error *problem)
{
	const struct shard_call *call = context;

	return part ? deliver(call, call->op->part, call->take_part, part, problem) : 0;
}

static int call_shard(struct training_session *session, size_t first, size_t count,
		      const struct shard_call *call, struct error *problem)
{
	struct memory_pool memory = { 0 };
	void *request, *result;
	int ret = transmit(call->op->request, call->request, &request, &memory, problem);

	require(shard_find_op(call->op->name) == call->op);
	fault.shard.send_part = send_part;
	fault.shard.part_context = (void *)call;
	if (!ret)
		ret = shard_run(&fault.shard, call->op, request, &result, problem);
	if (!ret)
		ret = deliver(call, call->op->result, call->take, result, problem);
	pool_release(&memory);
	return ret;
}

static int refuse_file(struct source *source, const char *path, size_t limit, struct bytes *bytes,
		       struct error *problem)
{
	return error_set(problem, -ENOENT, "there are no files");
}

/* The first byte of @in picks the message, and the second how the rest spoils it. */
static void train_spoilt(struct train_options *options, struct labeller *labeller, struct slice in)
{
	struct source source = { .operations = &(struct source_operations){ .read = refuse_file } };
	struct catalog_context ctx = { .catalog = catalog,
				       .source = &source,
				       .labeller = labeller };
	struct training_session session = { .count = 1, .call = call_shard };
	struct train_report report = { 0 };
	int ret;

	options->ctx = &ctx;
	fault.countdown = in.data[0];
	fault.how = in.data[1];
	fault.with = (struct slice){ .data = in.data + 2, .size = in.size - 2 };
	fault.shard =
		(struct shard){ .ctx = &ctx, .backbone = &backbone, .pool = &pool, .memory = MIB };

	require(!shard_open(&fault.shard, "h", &err));
	if (fault.has_tags)
		fault.shard.kind = HEAD_KIND_TAGS;
	ret = train_session(&report, &session, catalog, &backbone, options, &err);
	require(!ret || fault.countdown < 0);
	require(ret ||
		cpu_all_finite(report.head_version.weights,
			       head_version_size(&report.head_version)));
	require(ret ||
		cpu_all_finite(report.head_version.prototypes,
			       head_version_size(&report.head_version) + 1));
	train_report_release(&report);
	shard_release(&fault.shard);
	options->ctx = NULL;
}
