/* SPDX-License-Identifier: MIT */
/*
 * The inside of a GPU engine. A batch loader uploads, decodes and resizes one batch at a time, on a
 * queue of its own, to make the network's input.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/gpu/engine.h"
#include "engine/gpu/network.h"

#define LOADER_LIMIT 8
#define COLOUR_TABLE_LIMIT 16

struct batch_loader {
	struct gpu_engine *engine;
	struct gpu_queue *queue;
	/*
	 * Pinned host memory. It starts with the batch's features, labels and pictures, followed by
	 * their resize taps and any pixels. @device_staging has the same layout on the device.
	 */
	char *staging, *device_staging;
	size_t staging_size, staged;
	struct cuda_picture *pictures;
	half *features;
	struct label *labels;

	uint8_t *decoded; /* on the device */
	char *input; /* on the device */
};

/* A colour profile, as a table on the device. */
struct colour_table {
	struct colour_converter converter;
	uint8_t *table;
};

struct gpu_engine {
	const struct gpu *gpu;
	struct preprocess preprocess;
	int batch;
	size_t decoded_size; /* for each loader */
	atomic_int decode_batch; /* shrinks when the decoder runs out of memory */

	pthread_mutex_t network_lock; /* held while a batch is added to the network's queue */
	struct network network;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t has_idle;
	struct batch_loader *idle[LOADER_LIMIT];
	int idle_count, loader_count, loader_limit;
	struct colour_table colour_tables[COLOUR_TABLE_LIMIT];
	int colour_table_count;
};

/* The device memory that a loader takes for each photo of a batch. */
size_t batch_loader_photo_size(const struct gpu_engine *engine);

int batch_loader_create(struct batch_loader **loader, struct gpu_engine *engine, struct error *err);
void batch_loader_destroy(struct batch_loader *loader);

/* Queue the work that makes @loader->input. Some photos may be marked GPU_UNDECODED at once. */
int batch_loader_run(struct batch_loader *loader, struct gpu_photo *const *photos, size_t count,
		     struct error *err);

/* The table for @source, or NULL if it needs none. -ENOSPC if the engine has too many. */
int colour_table_find(struct batch_loader *loader, const uint8_t **table,
		      const struct colour_source *source, struct error *err);
