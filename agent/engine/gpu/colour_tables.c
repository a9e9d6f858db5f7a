// SPDX-License-Identifier: MIT
/* Phones give nearly every photo a colour profile, so the device has to be able to apply one. */
#include <stdlib.h>

#include "engine/gpu/batch_loader.h"

#define SIDE CUDA_COLOUR_SIDE
#define ENTRIES ((size_t)SIDE * SIDE * SIDE)

static int make_table(struct batch_loader *loader, struct colour_table *entry,
		      const struct colour_source *source, struct error *err)
{
	struct picture colours = { .pixels = calloc(ENTRIES, PIXEL_BYTES),
				   .width = SIDE * SIDE,
				   .height = SIDE };
	const struct gpu *gpu = loader->engine->gpu;
	int ret;

	if (!colours.pixels)
		return error_memory(err);
	for (size_t i = 0; i < ENTRIES; i++) {
		colours.pixels[i * PIXEL_BYTES] = i / SIDE / SIDE * CUDA_COLOUR_STEP;
		colours.pixels[i * PIXEL_BYTES + 1] = i / SIDE % SIDE * CUDA_COLOUR_STEP;
		colours.pixels[i * PIXEL_BYTES + 2] = i % SIDE * CUDA_COLOUR_STEP;
	}
	colour_convert(&entry->converter, &colours, source);
	ret = gpu_upload(gpu, loader->queue, (void **)&entry->table, colours.pixels,
			 ENTRIES * PIXEL_BYTES, err);
	free(colours.pixels);
	if (ret) {
		colour_converter_release(&entry->converter);
		gpu->operations->release(gpu->device, entry->table);
		entry->table = NULL;
	}
	return ret;
}

int colour_table_find(struct batch_loader *loader, const uint8_t **table,
		      const struct colour_source *source, struct error *err)
{
	struct gpu_engine *engine = loader->engine;
	int ret = 0, at = 0;

	*table = NULL;
	if (!source->profile && !source->adobe_rgb)
		return 0;
	pthread_mutex_lock(&engine->lock);
	while (at < engine->colour_table_count &&
	       !colour_converter_serves(&engine->colour_tables[at].converter, source))
		at++;
	if (at == engine->colour_table_count) {
		if (at < COLOUR_TABLE_LIMIT)
			ret = make_table(loader, &engine->colour_tables[at], source, err);
		else
			ret = -ENOSPC;
		engine->colour_table_count += !ret;
	}
	if (!ret)
		*table = engine->colour_tables[at].table;
	pthread_mutex_unlock(&engine->lock);
	return ret;
}
