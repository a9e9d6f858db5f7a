// SPDX-License-Identifier: MIT
/* Attention as one of cuDNN's operations, which keeps the scores out of the device's memory. */
#include "engine/cuda/cudnn_graph.h"

#if CUDNN_VERSION >= 91300

/* cuDNN's dimensions are photo, head, token and depth. In memory, token comes before head. */
static cudnnBackendDescriptor_t tensor(struct dnn_graph *graph, enum tensor_id id,
				       const struct gpu_task *task)
{
	int64_t tokens = (int64_t)shape_positions(task->shape), channels = task->shape.channels;
	int64_t depth = channels / task->groups;
	const int64_t sizes[] = { task->batch, task->groups, tokens, depth };
	const int64_t strides[] = { tokens * channels, depth, channels, 1 };

	return dnn_tensor(graph, id, sizes, strides);
}

int attention_describe(struct dnn_graph *graph, const struct gpu_task *task, struct error *err)
{
	static const int64_t ones[] = { 1, 1, 1, 1 };
	const struct attribute operation[] = {
		DESCRIPTOR(OPERATION_SDPA_FWD_QDESC, tensor(graph, TENSOR_IN, task)),
		DESCRIPTOR(OPERATION_SDPA_FWD_KDESC, tensor(graph, TENSOR_WEIGHTS, task)),
		DESCRIPTOR(OPERATION_SDPA_FWD_VDESC, tensor(graph, TENSOR_VALUES, task)),
		DESCRIPTOR(OPERATION_SDPA_FWD_ODESC, tensor(graph, TENSOR_OUT, task)),
		DESCRIPTOR(OPERATION_SDPA_FWD_SCALEDESC,
			   dnn_tensor(graph, TENSOR_SCALE, ones, ones)),
	};

	graph->operations[graph->operation_count++] =
		dnn_make(graph, OPERATION_SDPA_FWD, operation);
	return 0;
}

#else

int attention_describe(struct dnn_graph *graph, const struct gpu_task *task, struct error *err)
{
	return error_set(err, -ENOENT, "fused attention needs cuDNN 9.13");
}

#endif
