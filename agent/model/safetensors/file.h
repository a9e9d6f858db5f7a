/* SPDX-License-Identifier: MIT */
/* The index of a safetensors file. Its tensors stay valid until it is closed. */
#pragma once

#include "model/graph/tensor.h"

struct safetensors;

/* Takes over @fd, even on failure. Messages leave it to the caller to name the file. */
int safetensors_open(struct safetensors **file, int fd, struct error *err);
void safetensors_close(struct safetensors *file);

/* NULL if the file has no such tensor. */
const struct tensor *safetensors_find(const struct safetensors *file, const char *name);

/* As safetensors_find(), and mark the tensor as used. */
const struct tensor *safetensors_take(struct safetensors *file, const char *name);

/* The next tensor that is not marked as used, or NULL. *@cursor starts at 0. */
const struct tensor *safetensors_next_untaken(const struct safetensors *file, size_t *cursor);
