/* SPDX-License-Identifier: MIT */
/* The inside of a GPU engine. A feeder turns one batch at a time into the network's input. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/gpu/engine.h"
#include "engine/gpu/network.h"

#define FEEDER_LIMIT 8
#define PALETTE_LIMIT 16

struct feeder {
	struct gpu_engine *engine;
	struct gpu_queue *queue;
	/*
	 * Pinned. It starts with the batch's features, labels and pictures. Their taps and any
	 * pixels follow, and @mirror is its twin on the device.
	 */
	char *staging, *mirror;
	size_t staging_size, staged;
	struct cuda_picture *pictures;
	half *features;
	struct label *labels;

	uint8_t *decoded; /* on the device, like the next */
	char *input;
};

/* A colour profile, as a table on the device. */
struct palette {
	struct colour_converter converter;
	uint8_t *table;
};

struct gpu_engine {
	const struct gpu *gpu;
	struct preprocess preprocess;
	int batch;
	size_t decoded_size; /* for each feeder */
	atomic_int decode_batch; /* shrinks when the decoder runs out of memory */

	pthread_mutex_t network_lock; /* held while a batch is added to the network's queue */
	struct network network;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t has_idle;
	struct feeder *idle[FEEDER_LIMIT];
	int idle_count, feeder_count, feeder_limit;
	struct palette palettes[PALETTE_LIMIT];
	int palette_count;
};

/* The device memory that a feeder takes for each photo of a batch. */
size_t feeder_photo_size(const struct gpu_engine *engine);

int feeder_create(struct feeder **feeder, struct gpu_engine *engine, struct error *err);
void feeder_destroy(struct feeder *feeder);

/* Queue the making of @feeder->input. Some photos may be found GPU_UNDECODED at once. */
int feeder_load(struct feeder *feeder, struct gpu_photo *const *photos, size_t count,
		struct error *err);

/* The table for @source, or NULL if it needs none. -ENOSPC if the engine has too many. */
int palette_find(struct feeder *feeder, const uint8_t **table, const struct colour_source *source,
		 struct error *err);
