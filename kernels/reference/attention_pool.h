/* SPDX-License-Identifier: MIT */
/* Pooling by attention. It is a small part of any network, so it has no faster form. */
#pragma once

#include "kernels/shapes.h"

struct pool_operands {
	struct attention_pool pool;
	const float *query, *keys, *values;
	float *scratch; /* a float for each token */
};

void reference_attention_pool(const struct pool_operands *operands, float *out);

/* Adds to those of the two gradients that are not NULL. */
void reference_attention_pool_backward(const struct pool_operands *operands, float *key_gradients,
				       float *value_gradients, const float *gradient);
