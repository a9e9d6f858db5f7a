/* SPDX-License-Identifier: MIT */
/* Describing a graph of operations to cuDNN's backend API, and running it. */
#pragma once

#include "engine/cuda/plugin.h"

/* Those up to TENSOR_SCALE are operands, and the rest are virtual. */
enum tensor_id {
	TENSOR_IN = 1,
	TENSOR_WEIGHTS,
	TENSOR_OUT,
	TENSOR_BIAS,
	TENSOR_RESIDUAL, /* the same memory as the output */
	TENSOR_VALUES,
	TENSOR_SCALE, /* one float, on the host */
	TENSOR_CONVOLVED,
	TENSOR_SUMMED,
	TENSOR_BIASED,
};

struct attribute {
	cudnnBackendAttributeName_t name;
	cudnnBackendAttributeType_t type;
	int64_t count; /* 0 leaves it out */
	const void *values;
};

#define ONE(name, type, c_type, value)                                          \
	{                                                                       \
		CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1, (__typeof__(c_type)[]) \
		{                                                               \
			value                                                   \
		}                                                               \
	}
#define DESCRIPTOR(name, value) ONE(name, BACKEND_DESCRIPTOR, cudnnBackendDescriptor_t, value)
#define NUMBERS(name, ...)                                                                     \
	{                                                                                      \
		CUDNN_ATTR_##name, CUDNN_TYPE_INT64, ARRAY_SIZE(((int64_t[]){ __VA_ARGS__ })), \
			(int64_t[])                                                            \
		{                                                                              \
			__VA_ARGS__                                                            \
		}                                                                              \
	}

/* A finished descriptor, which @graph holds. A failure is left in @graph->status. */
cudnnBackendDescriptor_t dnn_make_from(struct dnn_graph *graph, cudnnBackendDescriptorType_t type,
				       const struct attribute *attributes, size_t count);

#define dnn_make(graph, type, attributes) \
	dnn_make_from(graph, CUDNN_BACKEND_##type##_DESCRIPTOR, attributes, ARRAY_SIZE(attributes))

cudnnBackendDescriptor_t dnn_tensor(struct dnn_graph *graph, enum tensor_id id,
				    const int64_t sizes[4], const int64_t strides[4]);

/* Each adds the operations of @task, or returns -ENOENT if cuDNN has none for it. */
int convolution_describe(struct dnn_graph *graph, const struct gpu_task *task, struct error *err);
int attention_describe(struct dnn_graph *graph, const struct gpu_task *task, struct error *err);
