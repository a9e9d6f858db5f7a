/* SPDX-License-Identifier: MIT */
/* The index of a safetensors file, or of all its shards. Tensors stay valid until it is closed. */
#pragma once

#include <jansson.h>

#include "model/graph/tensor.h"

struct safetensors_entry {
	struct tensor tensor;
	bool taken; /* an importer has used it */
};

struct safetensors_shard {
	int fd;
	json_t *header; /* owns the names */
	off_t data_start, data_size;
};

struct safetensors {
	struct safetensors_shard *shards;
	size_t shard_count;
	struct safetensors_entry *entries; /* sorted by name */
	size_t count;
};

/*
 * Add the tensors in @fd, which this takes over, to *@file, which starts as NULL. On failure too,
 * close *@file. Messages do not name the file.
 */
int safetensors_add(struct safetensors **file, int fd, struct error *err);
void safetensors_close(struct safetensors *file);

/* NULL if the file has no such tensor. */
struct safetensors_entry *safetensors_find(const struct safetensors *file, const char *name);
