/* SPDX-License-Identifier: MIT */
/* An open GPU, through a plug-in that is loaded only now. Any threads may share it. */
#pragma once

#include "engine/gpu/device.h"

/* The most labels that come back for each photo. */
#define GPU_LABELS 10

struct gpu {
	const struct gpu_operations *operations;
	struct gpu_device *device;
	struct gpu_facts facts;
};

/* The message of a failure says what is missing. */
int gpu_open(struct gpu **gpu, int index, struct error *err);
void gpu_close(struct gpu *gpu);

/* Allocate *@device, copy @size bytes from @host to it, and wait. */
int gpu_upload(const struct gpu *gpu, struct gpu_queue *queue, void **device, const void *host,
	       size_t size, struct error *err);

/* Copy back, and wait. */
int gpu_download(const struct gpu *gpu, struct gpu_queue *queue, void *host, const void *device,
		 size_t size, struct error *err);
