// SPDX-License-Identifier: MIT
/* A deep training. The first byte picks the placement and the coding. */
#include "catalog/activation_caches.h"
#include "tests/fuzz/training.h"

#include "infer/tuned_suffix.h"
#include "tests/fuzz/model.h"

static struct model model;
static struct labeller labeller = { &model };

/* The photos have no files, so their activations must be there already. */
static void fill_cache(void)
{
	struct split split = split_make(&model, 1, CODING_FP16);
	size_t size = coding_record_size(&split.coding);
	half *record = calloc(size, sizeof(*record));
	struct backbone cache;
	struct digest key;

	require(record && !split_key(&key, &split, &err) && !catalog_begin_write(catalog, &err));
	require(!cache_open(catalog, &cache, &key, size, &err));
	for (int content = 1; content <= PHOTOS; content++) {
		float *values = make_values(size, 1);

		cpu_to_half(record, values, size);
		require(!cache_store(catalog, &cache, content, record, &err));
		free(values);
	}
	require(!catalog_end(catalog, 0, &err));
	free(record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum method methods[] = { METHOD_FEATURES, METHOD_GRADIENTS, METHOD_PIPELINE };
	struct train_options options = { "h",
					 .compression = COMPRESSION_POWER_SGD,
					 .slices = 1,
					 .memory = MIB,
					 .pool = pool,
					 .recipe = DEFAULT_RECIPE,
					 .layout = { 1, 4, 1, { { 0, 4 }, { 0, 4 } } } };

	if (size < 3)
		return 0;
	if (!catalog) {
		prepare();
		build_model(&model);
		fill_cache();
		labeller.backbone = backbone;
	}
	options.method = methods[data[0] % 3];
	options.recipe.split = "layer1";
	options.recipe.coding = data[0] / 3 % CODING_COUNT;
	options.recipe.batch = 6;
	options.recipe.steps = 2;
	options.recipe.memory = 256 * MIB;
	if (options.method == METHOD_PIPELINE) {
		options.layout.stage_count = 2;
		options.layout.stages[0].end = 2;
	}
	train_spoilt(&options, &labeller, (struct slice){ data + 1, size - 1 });
	return 0;
}
