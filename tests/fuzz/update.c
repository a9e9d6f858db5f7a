// SPDX-License-Identifier: MIT
/*
 * A line of JSON and then data: as a version of a head, as the planner's facts, as a job and as a
 * version registry.
 */
#include "tests/fuzz/fuzz.h"

#include "cluster/job_queue.h"
#include "cluster/version_registry.h"
#include "cluster/head_update.h"
#include "rpc/codec.h"
#include "train/plan/cost.h"

#define FEATURES 2

static struct error err;

/* What unpacks must come back the same from a delta against itself. */
static void check_update(const struct head_update *update, struct memory_pool *pool)
{
	struct head_version version = { 0 }, copy = { 0 };
	struct head_update again;
	struct digest first, second;

	if (!update_unpack(&version, update, NULL, FEATURES, &err)) {
		require(!update_pack(&again, pool, &version, &version, true, &err));
		require(!update_unpack(&copy, &again, &version, FEATURES, &err));
		require(!update_digest(&first, &version, &err));
		require(!update_digest(&second, &copy, &err));
		require(digest_equal(&first, &second));
	}
	head_version_release(&copy);
	head_version_release(&version);
}

/* A sound update, with bits flipped by @flips. */
static void read_update(struct slice flips)
{
	static float values[] = { 1, -2, 0.5f, 0, 3, 0.25f };
	static struct class_name classes[] = { { .name = "a" }, { .name = "b" } };
	static uint8_t suffix[41] = { 1 };
	struct head_version version = {
		.stored = { .name = "h", .version = 1, .classes = classes, .class_count = 2 },
		.feature_count = FEATURES,
		.weights = values,
		.validation = values,
		.prototypes = values,
	};
	struct memory_pool pool = { 0 };
	struct head_update update;
	struct bytes data = { 0 };

	if (flips.size % 2) {
		strcpy(version.training.split, "layer4.0");
		version.suffix = (struct bytes){ .data = suffix, .size = sizeof(suffix) };
	}
	require(!update_pack(&update, &pool, &version, NULL, true, &err));
	codec_encode(&data, &head_update_type, &update);
	for (size_t i = 0; i < flips.size; i++)
		data.data[i % data.size] ^= flips.data[i];
	if (!codec_decode(bytes_slice(&data), &head_update_type, &update, &pool, &err))
		check_update(&update, &pool);
	bytes_release(&data);
	pool_release(&pool);
}

/* Sound measurements, with bits flipped by @flips. Only the stores' own come from other hosts. */
static void read_facts(struct slice flips)
{
	struct plan_store store = { .examples = 900, .lacking = 9, .speed = 9e9, .memory = 9e9 };
	struct plan_facts facts = { .stores = &store,
				    .store_count = 1,
				    .classes = 2,
				    .features = FEATURES,
				    .speed = 9e9,
				    .threads = 1,
				    .link_bytes_per_second = 9e8 };
	struct plan_facts read;
	struct memory_pool pool = { 0 };
	struct bytes data = { 0 };

	codec_encode(&data, &plan_facts_type, &facts);
	for (size_t i = 0; i < flips.size; i++)
		data.data[i % data.size] ^= flips.data[i];
	if (!codec_decode(bytes_slice(&data), &plan_facts_type, &read, &pool, &err) &&
	    read.store_count) {
		store = *read.stores;
		store.copies = 1;
		for (enum method method = 0; method < METHOD_PIPELINE; method++)
			require(forecast_head(&facts, method, COMPRESSION_TOP_K).bytes >= 0);
	}
	bytes_release(&data);
	pool_release(&pool);
}

static void edit_registry(json_t *value)
{
	static const struct backbone backbone;

	if (!registry_add_version(value, &backbone, "h", 1, &backbone.key) &&
	    !registry_set_serving(value, &backbone, "h", 1))
		require(registry_version(json_object_get(registry_heads(value, &backbone), "h"),
					 1));
	if (!registry_set_done(value, "job"))
		require(registry_has_done(value, "job"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *end = memchr(data, '\n', size) ?: data + size;
	json_t *fields = json_loadb((const char *)data, end - data, 0, NULL);
	struct train_options options;
	struct bytes rest = { 0 };

	if (end < data + size)
		bytes_add(&rest, end + 1, data + size - end - 1);
	read_update(bytes_slice(&rest));
	if (job_read_training(&options, fields, &err) >= 0)
		require(method_name(options.method));
	read_facts(bytes_slice(&rest));
	edit_registry(fields);

	bytes_release(&rest);
	json_decref(fields);
	return 0;
}
