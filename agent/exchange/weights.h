/* SPDX-License-Identifier: MIT */
/* A head as a safetensors file that torch.nn.Linear loads. */
#pragma once

#include "base/bytes.h"
#include "catalog/heads.h"
#include "head/head.h"

#define WEIGHTS_MAX_RANK 4

/* Tensors of one name are joined along their first dimension. */
struct named_tensor {
	const char *name;
	int rank;
	size_t dims[WEIGHTS_MAX_RANK];
	const float *values;
};

struct weights {
	const struct head *head;
	const struct stored_head *stored;
	const char *model;

	/* Of a head that has its own blocks. */
	const char *split, *activations;
	const struct named_tensor *tensors;
	size_t tensor_count;
};

int weights_pack(struct bytes *out, const struct weights *weights, struct error *err);
