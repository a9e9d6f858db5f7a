/* SPDX-License-Identifier: MIT */
/*
 * A tensor of weights. Its values stay in their file until somebody reads them, so that an
 * engine's packed copy is the only one in memory. Any thread may read a tensor.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

#define TENSOR_MAX_RANK 4

enum tensor_type {
	TENSOR_F32,
	TENSOR_F16,
	TENSOR_BF16,
	TENSOR_OTHER,
};

/* A view, free to copy: the file, the name and the values belong to others. */
struct tensor {
	const char *name;
	enum tensor_type type;
	int rank;
	int dims[TENSOR_MAX_RANK];
	size_t count; /* 0 for a parameter that a layer does not have */
	int fd;
	off_t offset;
	/* If not zero, the file holds this matrix column by column, this many values apart. */
	size_t column_stride;
	const float *values; /* if set, read instead of the file */
};

size_t tensor_type_size(enum tensor_type type);

/* @count entries of the first dimension, from @first on. */
struct tensor tensor_rows(const struct tensor *tensor, int first, int count);

/* Read the values, which must be finite, for the caller to free. An absent tensor gives NULL. */
int tensor_load(const struct tensor *tensor, float **values, struct error *err);
