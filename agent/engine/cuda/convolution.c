// SPDX-License-Identifier: MIT
/*
 * Convolutions through cuDNN's backend API. The fused graph is the one for which cuDNN has
 * precompiled engines: convolve, add a scaled residual, add the bias, and perhaps rectify. With no
 * residual its scale is zero. Engines that compile at run time take seconds a layer, and are left.
 */
#include "engine/cuda/plugin.h"

#define CONFIGURATIONS 24

enum tensor_id {
	TENSOR_IN = 1,
	TENSOR_WEIGHTS,
	TENSOR_OUT,
	TENSOR_BIAS,
	TENSOR_RESIDUAL, /* the same memory as the output */
	TENSOR_CONVOLVED, /* from here on they are virtual */
	TENSOR_SUMMED,
	TENSOR_BIASED,
};

static cudnnBackendDescriptor_t create(struct convolution *convolution,
				       cudnnBackendDescriptorType_t type)
{
	cudnnBackendDescriptor_t descriptor = NULL;

	if (!convolution->status && convolution->held_count == DESCRIPTOR_LIMIT)
		convolution->status = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
	if (!convolution->status)
		convolution->status = cudnnBackendCreateDescriptor(type, &descriptor);
	if (!convolution->status)
		convolution->held[convolution->held_count++] = descriptor;
	return descriptor;
}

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

static cudnnBackendDescriptor_t make_from(struct convolution *convolution,
					  cudnnBackendDescriptorType_t type,
					  const struct attribute *attributes, size_t count)
{
	cudnnBackendDescriptor_t descriptor = create(convolution, type);

	for (const struct attribute *at = attributes;
	     !convolution->status && at < attributes + count; at++)
		if (at->count)
			convolution->status = cudnnBackendSetAttribute(
				descriptor, at->name, at->type, at->count, at->values);
	if (!convolution->status)
		convolution->status = cudnnBackendFinalize(descriptor);
	return descriptor;
}

#define make(convolution, type, attributes)                                   \
	make_from(convolution, CUDNN_BACKEND_##type##_DESCRIPTOR, attributes, \
		  ARRAY_SIZE(attributes))

/* cuDNN orders dimensions as NCHW, and tells channels-last from the strides. */
static cudnnBackendDescriptor_t tensor(struct convolution *convolution, enum tensor_id id,
				       int count, struct shape shape)
{
	bool virtual = id >= TENSOR_CONVOLVED;
	int64_t row = (int64_t)shape.width * shape.channels;
	const struct attribute attributes[] = {
		ONE(TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t,
		    virtual ? CUDNN_DATA_FLOAT : CUDNN_DATA_HALF),
		NUMBERS(TENSOR_DIMENSIONS, count, shape.channels, shape.height, shape.width),
		NUMBERS(TENSOR_STRIDES, shape.height * row, 1, row, shape.channels),
		NUMBERS(TENSOR_UNIQUE_ID, id),
		NUMBERS(TENSOR_BYTE_ALIGNMENT, 16),
		ONE(TENSOR_IS_VIRTUAL, BOOLEAN, bool, virtual),
	};

	return make(convolution, TENSOR, attributes);
}

/* The number of groups follows from the weights' shape. */
static void add_convolution(struct convolution *convolution, const struct gpu_task *task,
			    cudnnBackendDescriptor_t out)
{
	const struct window *window = &task->window;
	struct shape filter = { window->height, window->width,
				task->in_shape.channels / task->groups };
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
	cudnnBackendDescriptor_t how = make(convolution, CONVOLUTION, geometry);
	cudnnBackendDescriptor_t in = tensor(convolution, TENSOR_IN, task->batch, task->in_shape);
	cudnnBackendDescriptor_t weights =
		tensor(convolution, TENSOR_WEIGHTS, task->shape.channels, filter);
	const struct attribute operation[] = {
		DESCRIPTOR(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, how),
		DESCRIPTOR(OPERATION_CONVOLUTION_FORWARD_X, in),
		DESCRIPTOR(OPERATION_CONVOLUTION_FORWARD_W, weights),
		DESCRIPTOR(OPERATION_CONVOLUTION_FORWARD_Y, out),
		ONE(OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, float, 1),
		ONE(OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, float,
		    task->accumulates && !task->fused),
	};

	convolution->operations[convolution->operation_count++] =
		make(convolution, OPERATION_CONVOLUTION_FORWARD, operation);
}

/* @out = @in + @gain * @other, or with no @other, the rectified @in. */
static void add_pointwise(struct convolution *convolution, cudnnBackendDescriptor_t out,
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
	cudnnBackendDescriptor_t how = make(convolution, POINTWISE, function);
	const struct attribute operation[] = {
		DESCRIPTOR(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
		DESCRIPTOR(OPERATION_POINTWISE_XDESC, in),
		DESCRIPTOR(OPERATION_POINTWISE_YDESC, out),
		ONE(OPERATION_POINTWISE_ALPHA1, FLOAT, float, 1),
		{ CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR, !!other,
		  &other },
		{ CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, !!other, &gain },
	};

	convolution->operations[convolution->operation_count++] =
		make(convolution, OPERATION_POINTWISE, operation);
}

static void add_fused(struct convolution *convolution, const struct gpu_task *task,
		      cudnnBackendDescriptor_t out)
{
	cudnnBackendDescriptor_t convolved =
		tensor(convolution, TENSOR_CONVOLVED, task->batch, task->shape);
	cudnnBackendDescriptor_t summed =
		tensor(convolution, TENSOR_SUMMED, task->batch, task->shape);
	cudnnBackendDescriptor_t biased = task->activation ?
		tensor(convolution, TENSOR_BIASED, task->batch, task->shape) :
		out;

	add_convolution(convolution, task, convolved);
	add_pointwise(convolution, summed, convolved, task->accumulates,
		      tensor(convolution, TENSOR_RESIDUAL, task->batch, task->shape));
	add_pointwise(
		convolution, biased, summed, 1,
		tensor(convolution, TENSOR_BIAS, 1, (struct shape){ 1, 1, task->shape.channels }));
	if (task->activation)
		add_pointwise(convolution, out, biased, 0, NULL);
}

static int check(cudnnStatus_t status, struct error *err)
{
	bool full = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;

	return status ?
		runtime_blame(full ? -ENOMEM : -EIO, "cuDNN", cudnnGetErrorString(status), err) :
		0;
}

int convolution_describe(struct convolution *convolution, const struct gpu_task *task,
			 struct error *err)
{
	cudnnBackendDescriptor_t out;
	char cause[256];

	if (task->fused && task->activation == CUDA_GELU)
		return error_set(err, -ENOENT, "cuDNN fuses no GELU");
	out = tensor(convolution, TENSOR_OUT, task->batch, task->shape);
	if (task->fused)
		add_fused(convolution, task, out);
	else
		add_convolution(convolution, task, out);
	if (!convolution->status)
		return 0;
	cudnnGetLastErrorString(cause, sizeof(cause));
	return error_set(err, -EINVAL, "cuDNN: %s: %s", cudnnGetErrorString(convolution->status),
			 cause);
}

static void drop_last(struct convolution *convolution)
{
	cudnnBackendDestroyDescriptor(convolution->held[--convolution->held_count]);
}

static bool is_acceptable(cudnnBackendDescriptor_t configuration)
{
	cudnnBackendNumericalNote_t numerics[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
	cudnnBackendBehaviorNote_t behaviours[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
	int64_t engines = 0, numerics_count = 0, behaviour_count = 0;
	cudnnBackendDescriptor_t engine;
	bool good;

	if (cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine))
		return false;
	good = !cudnnBackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
					 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engines, &engine) &&
		!cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
					  CUDNN_TYPE_NUMERICAL_NOTE, ARRAY_SIZE(numerics),
					  &numerics_count, numerics) &&
		!cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
					  CUDNN_TYPE_BEHAVIOR_NOTE, ARRAY_SIZE(behaviours),
					  &behaviour_count, behaviours);
	for (int64_t i = 0; good && i < numerics_count; i++)
		good = numerics[i] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC &&
			numerics[i] != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
	for (int64_t i = 0; good && i < behaviour_count; i++)
		good = behaviours[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
	cudnnBackendDestroyDescriptor(engine);
	return good;
}

/* Heuristics also name configurations that turn out not to be supported. */
static bool try_plan(struct gpu_queue *queue, struct gpu_routine *routine,
		     cudnnBackendDescriptor_t configuration)
{
	struct convolution *convolution = &routine->convolution;
	const struct attribute attributes[] = {
		ONE(EXECUTION_PLAN_HANDLE, HANDLE, cudnnHandle_t, queue->cudnn),
		DESCRIPTOR(EXECUTION_PLAN_ENGINE_CONFIG, configuration),
	};
	int64_t count = 0, workspace = 0;
	bool good;

	convolution->plan = make(convolution, EXECUTION_PLAN, attributes);
	good = !convolution->status &&
		!cudnnBackendGetAttribute(convolution->plan,
					  CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
					  CUDNN_TYPE_INT64, 1, &count, &workspace) &&
		(size_t)workspace <= routine->task.workspace_size;
	convolution->status = CUDNN_STATUS_SUCCESS;
	return good;
}

/* Counts *@rank down past each usable plan that the heuristic offers. True once it has that one. */
static bool search(struct gpu_queue *queue, struct gpu_routine *routine,
		   cudnnBackendDescriptor_t graph, cudnnBackendHeurMode_t mode, int *rank)
{
	struct convolution *convolution = &routine->convolution;
	const struct attribute attributes[] = {
		DESCRIPTOR(ENGINEHEUR_OPERATION_GRAPH, graph),
		ONE(ENGINEHEUR_MODE, HEUR_MODE, cudnnBackendHeurMode_t, mode),
	};
	cudnnBackendDescriptor_t configurations[CONFIGURATIONS], heuristic;
	int before = convolution->held_count, listed;
	int64_t count = 0;

	heuristic = make(convolution, ENGINEHEUR, attributes);
	for (int i = 0; i < CONFIGURATIONS; i++)
		configurations[i] = create(convolution, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
	if (convolution->status ||
	    cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
				     CUDNN_TYPE_BACKEND_DESCRIPTOR, CONFIGURATIONS, &count,
				     configurations))
		count = 0;
	listed = convolution->held_count;
	for (int64_t i = 0; i < MIN(count, CONFIGURATIONS); i++) {
		if (is_acceptable(configurations[i]) &&
		    try_plan(queue, routine, configurations[i]) && !(*rank)--)
			return true;
		while (convolution->held_count > listed)
			drop_last(convolution);
	}
	while (convolution->held_count > before)
		drop_last(convolution);
	convolution->status = CUDNN_STATUS_SUCCESS;
	return false;
}

static int start_cudnn(struct gpu_queue *queue, struct error *err)
{
	cudnnHandle_t handle;
	int ret = queue->cudnn ? 0 : check(cudnnCreate(&handle), err);

	if (ret || queue->cudnn)
		return ret;
	ret = check(cudnnSetStream(handle, queue->stream), err);
	if (ret)
		cudnnDestroy(handle);
	else
		queue->cudnn = handle;
	return ret;
}

int convolution_prepare(struct gpu_queue *queue, struct gpu_routine *routine, int rank,
			struct error *err)
{
	struct convolution *convolution = &routine->convolution;
	int ret = start_cudnn(queue, err) ?: convolution_describe(convolution, &routine->task, err);
	const struct attribute attributes[] = {
		ONE(OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t, queue->cudnn),
		{ CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
		  convolution->operation_count, convolution->operations },
	};
	cudnnBackendDescriptor_t graph;

	if (ret)
		return ret;
	graph = make(convolution, OPERATIONGRAPH, attributes);
	if (!convolution->status &&
	    (search(queue, routine, graph, CUDNN_HEUR_MODE_A, &rank) ||
	     search(queue, routine, graph, CUDNN_HEUR_MODE_FALLBACK, &rank)))
		return 0;
	return runtime_blame(-ENOENT, "cuDNN", "no further engine can run it", err);
}

/* The variant pack is read during the call, so it need not outlast it. */
int convolution_perform(struct gpu_queue *queue, const struct gpu_routine *routine,
			const struct gpu_operands *operands, struct error *err)
{
	const int64_t ids[] = { TENSOR_IN, TENSOR_WEIGHTS, TENSOR_OUT, TENSOR_BIAS,
				TENSOR_RESIDUAL };
	const void *addresses[] = { operands->in, operands->weights, operands->out, operands->bias,
				    operands->out };
	int64_t count = routine->task.fused ? TENSOR_RESIDUAL : TENSOR_OUT;
	const struct attribute attributes[] = {
		{ CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids },
		{ CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses },
		{ CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &operands->workspace },
	};
	struct convolution call = { 0 };
	cudnnBackendDescriptor_t pack = make(&call, VARIANT_PACK, attributes);
	int ret = check(call.status ?:
				cudnnBackendExecute(queue->cudnn, routine->convolution.plan, pack),
			err);

	convolution_release(&call);
	return ret;
}

void convolution_release(struct convolution *convolution)
{
	while (convolution->held_count)
		drop_last(convolution);
}
