// SPDX-License-Identifier: MIT
/*
 * Convolutions as cuDNN's graphs. The fused graph is the one for which cuDNN has precompiled
 * engines: convolve, add a scaled residual, add the bias, and perhaps rectify. With no residual its
 * scale is zero.
 */
#include "engine/cuda/cudnn_graph.h"

/* cuDNN orders dimensions as NCHW, and tells channels-last from the strides. */
static cudnnBackendDescriptor_t tensor(struct dnn_graph *graph, enum tensor_id id, int count,
				       struct shape shape)
{
	int64_t row = (int64_t)shape.width * shape.channels;
	const int64_t sizes[] = { count, shape.channels, shape.height, shape.width };
	const int64_t strides[] = { shape.height * row, 1, row, shape.channels };

	return dnn_tensor(graph, id, sizes, strides);
}

/* The number of groups follows from the weights' shape. */
static void add_convolution(struct dnn_graph *graph, const struct gpu_task *task,
			    cudnnBackendDescriptor_t out)
{
	const struct window *window = &task->window;
	struct shape filter = { .height = window->height,
				.width = window->width,
				.channels = task->in_shape.channels / task->groups };
	const struct attribute geometry[] = {
		ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT),
		ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, cudnnConvolutionMode_t,
		    CUDNN_CROSS_CORRELATION),
		NUMBERS(CONVOLUTION_SPATIAL_DIMS, 2),
		NUMBERS(CONVOLUTION_PRE_PADDINGS, window->pad_y, window->pad_x),
		NUMBERS(CONVOLUTION_POST_PADDINGS, window->pad_y, window->pad_x),
		NUMBERS(CONVOLUTION_DILATIONS, 1, 1),
		NUMBERS(CONVOLUTION_FILTER_STRIDES, window->stride, window->stride),
	};
	cudnnBackendDescriptor_t how = dnn_make(graph, CONVOLUTION, geometry);
	cudnnBackendDescriptor_t in = tensor(graph, TENSOR_IN, task->batch, task->in_shape);
	cudnnBackendDescriptor_t weights =
		tensor(graph, TENSOR_WEIGHTS, task->shape.channels, filter);
	const struct attribute operation[] = {
		DESCRIPTOR(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, how),
		DESCRIPTOR(OPERATION_CONVOLUTION_FORWARD_X, in),
		DESCRIPTOR(OPERATION_CONVOLUTION_FORWARD_W, weights),
		DESCRIPTOR(OPERATION_CONVOLUTION_FORWARD_Y, out),
		ONE(OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, float, 1),
		ONE(OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, float,
		    task->accumulates && !task->fused),
	};

	graph->operations[graph->operation_count++] =
		dnn_make(graph, OPERATION_CONVOLUTION_FORWARD, operation);
}

/* @out = @in + @gain * @other, or with no @other, the rectified @in. */
static void add_pointwise(struct dnn_graph *graph, cudnnBackendDescriptor_t out,
			  cudnnBackendDescriptor_t in, float gain, cudnnBackendDescriptor_t other)
{
	const struct attribute function[] = {
		ONE(POINTWISE_MODE, POINTWISE_MODE, cudnnPointwiseMode_t,
		    other ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD),
		ONE(POINTWISE_MATH_PREC, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT),
		/* Or else a ReLU would turn an overflow into zero, and hide it. */
		{ CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, !other,
		  &(cudnnNanPropagation_t){ CUDNN_PROPAGATE_NAN } },
	};
	cudnnBackendDescriptor_t how = dnn_make(graph, POINTWISE, function);
	const struct attribute operation[] = {
		DESCRIPTOR(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
		DESCRIPTOR(OPERATION_POINTWISE_XDESC, in),
		DESCRIPTOR(OPERATION_POINTWISE_YDESC, out),
		ONE(OPERATION_POINTWISE_ALPHA1, FLOAT, float, 1),
		{ CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR, !!other,
		  &other },
		{ CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, !!other, &gain },
	};

	graph->operations[graph->operation_count++] =
		dnn_make(graph, OPERATION_POINTWISE, operation);
}

static void add_fused(struct dnn_graph *graph, const struct gpu_task *task,
		      cudnnBackendDescriptor_t out)
{
	cudnnBackendDescriptor_t convolved =
		tensor(graph, TENSOR_CONVOLVED, task->batch, task->shape);
	cudnnBackendDescriptor_t summed = tensor(graph, TENSOR_SUMMED, task->batch, task->shape);
	cudnnBackendDescriptor_t biased =
		task->activation ? tensor(graph, TENSOR_BIASED, task->batch, task->shape) : out;

	add_convolution(graph, task, convolved);
	add_pointwise(graph, summed, convolved, task->accumulates,
		      tensor(graph, TENSOR_RESIDUAL, task->batch, task->shape));
	add_pointwise(graph, biased, summed, 1,
		      tensor(graph, TENSOR_BIAS, 1,
			     (struct shape){
				     .height = 1, .width = 1, .channels = task->shape.channels }));
	if (task->activation)
		add_pointwise(graph, out, biased, 0, NULL);
}

int convolution_describe(struct dnn_graph *graph, const struct gpu_task *task, struct error *err)
{
	cudnnBackendDescriptor_t out;

	if (task->fused && task->activation == CUDA_GELU)
		return error_set(err, -ENOENT, "cuDNN fuses no GELU");
	out = tensor(graph, TENSOR_OUT, task->batch, task->shape);
	if (task->fused)
		add_fused(graph, task, out);
	else
		add_convolution(graph, task, out);
	return 0;
}
