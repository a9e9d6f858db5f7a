// SPDX-License-Identifier: MIT
/* Finding an engine of cuDNN's for a graph, and running it. */
#include "engine/cuda/cudnn_graph.h"

#include <stdio.h>

#define CONFIGURATIONS 24

static cudnnBackendDescriptor_t create(struct dnn_graph *graph, cudnnBackendDescriptorType_t type)
{
	cudnnBackendDescriptor_t descriptor = NULL;

	if (!graph->status && graph->held_count == DESCRIPTOR_LIMIT)
		graph->status = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
	if (!graph->status)
		graph->status = cudnnBackendCreateDescriptor(type, &descriptor);
	if (!graph->status)
		graph->held[graph->held_count++] = descriptor;
	return descriptor;
}

cudnnBackendDescriptor_t dnn_make_from(struct dnn_graph *graph, cudnnBackendDescriptorType_t type,
				       const struct attribute *attributes, size_t count)
{
	cudnnBackendDescriptor_t descriptor = create(graph, type);

	for (const struct attribute *at = attributes; !graph->status && at < attributes + count;
	     at++)
		if (at->count)
			graph->status = cudnnBackendSetAttribute(descriptor, at->name, at->type,
								 at->count, at->values);
	if (!graph->status)
		graph->status = cudnnBackendFinalize(descriptor);
	return descriptor;
}

cudnnBackendDescriptor_t dnn_tensor(struct dnn_graph *graph, enum tensor_id id,
				    const int64_t sizes[4], const int64_t strides[4])
{
	const struct attribute attributes[] = {
		ONE(TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t,
		    id >= TENSOR_SCALE ? CUDNN_DATA_FLOAT : CUDNN_DATA_HALF),
		{ CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, sizes },
		{ CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, strides },
		NUMBERS(TENSOR_UNIQUE_ID, id),
		NUMBERS(TENSOR_BYTE_ALIGNMENT, 16),
		ONE(TENSOR_IS_VIRTUAL, BOOLEAN, bool, id > TENSOR_SCALE),
		ONE(TENSOR_IS_BY_VALUE, BOOLEAN, bool, id == TENSOR_SCALE),
	};

	if (id <= TENSOR_SCALE)
		graph->operands[graph->operand_count++] = id;
	return dnn_make(graph, TENSOR, attributes);
}

static int check(cudnnStatus_t status, struct error *err)
{
	bool full = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;

	if (status)
		return runtime_library_error(full ? -ENOMEM : -EIO, "cuDNN",
					     cudnnGetErrorString(status), err);
	return 0;
}

int dnn_describe(struct dnn_graph *graph, const struct gpu_task *task, struct error *err)
{
	int ret = task->kind == GPU_ATTENTION ? attention_describe(graph, task, err) :
						convolution_describe(graph, task, err);
	char cause[256];

	if (ret || !graph->status)
		return ret;
	cudnnGetLastErrorString(cause, sizeof(cause));
	return error_set(err, -EINVAL, "cuDNN: %s: %s", cudnnGetErrorString(graph->status), cause);
}

static void drop_last(struct dnn_graph *graph)
{
	cudnnBackendDestroyDescriptor(graph->held[--graph->held_count]);
}

/*
 * The number of a configuration's engine, or -1 if we do not use it. Compiling at run time takes
 * about a second, which pays only for attention: a model has one shape of that.
 */
static int64_t acceptable_engine(cudnnBackendDescriptor_t configuration, bool may_compile)
{
	cudnnBackendNumericalNote_t numerics[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
	cudnnBackendBehaviorNote_t behaviours[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
	int64_t count = 0, numerics_count = 0, behaviour_count = 0, number = -1;
	cudnnBackendDescriptor_t engine;
	bool good;

	if (cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine))
		return -1;
	good = !cudnnBackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
					 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) &&
		!cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64,
					  1, &count, &number) &&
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
		good = may_compile || behaviours[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
	cudnnBackendDestroyDescriptor(engine);
	return good ? number : -1;
}

/* Heuristics also name configurations that turn out not to be supported. */
static bool try_plan(struct gpu_queue *queue, struct gpu_routine *routine,
		     cudnnBackendDescriptor_t configuration)
{
	struct dnn_graph *graph = &routine->graph;
	const struct attribute attributes[] = {
		ONE(EXECUTION_PLAN_HANDLE, HANDLE, cudnnHandle_t, queue->cudnn),
		DESCRIPTOR(EXECUTION_PLAN_ENGINE_CONFIG, configuration),
	};
	int64_t count = 0, workspace = 0;
	bool good;

	graph->plan = dnn_make(graph, EXECUTION_PLAN, attributes);
	good = !graph->status &&
		!cudnnBackendGetAttribute(graph->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
					  CUDNN_TYPE_INT64, 1, &count, &workspace) &&
		(size_t)workspace <= routine->task.workspace_size;
	graph->status = CUDNN_STATUS_SUCCESS;
	return good;
}

/*
 * Make the plan for the acceptable configuration number *@rank among those that the heuristic
 * offers. If there are fewer, subtract their number from *@rank and return -ENOENT. -ENOTSUP if
 * that configuration has no plan.
 */
static int search(struct gpu_queue *queue, struct gpu_routine *routine,
		  cudnnBackendDescriptor_t operations, cudnnBackendHeurMode_t mode, int *rank)
{
	struct dnn_graph *graph = &routine->graph;
	const struct attribute attributes[] = {
		DESCRIPTOR(ENGINEHEUR_OPERATION_GRAPH, operations),
		ONE(ENGINEHEUR_MODE, HEUR_MODE, cudnnBackendHeurMode_t, mode),
	};
	cudnnBackendDescriptor_t configurations[CONFIGURATIONS], heuristic;
	int before = graph->held_count;
	int64_t count = 0;

	heuristic = dnn_make(graph, ENGINEHEUR, attributes);
	for (int i = 0; i < CONFIGURATIONS; i++)
		configurations[i] = create(graph, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
	if (graph->status ||
	    cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
				     CUDNN_TYPE_BACKEND_DESCRIPTOR, CONFIGURATIONS, &count,
				     configurations))
		count = 0;
	for (int64_t i = 0; i < MIN(count, CONFIGURATIONS); i++) {
		int64_t engine =
			acceptable_engine(configurations[i], routine->task.kind == GPU_ATTENTION);

		if (engine < 0 || (*rank)--)
			continue;
		snprintf(routine->name, sizeof(routine->name), "cuDNN engine %d", (int)engine);
		return try_plan(queue, routine, configurations[i]) ? 0 : -ENOTSUP;
	}
	while (graph->held_count > before)
		drop_last(graph);
	graph->status = CUDNN_STATUS_SUCCESS;
	return -ENOENT;
}

/* Describe the routine's task, and join its operations into one descriptor. */
static int describe_operations(struct gpu_queue *queue, struct gpu_routine *routine,
			       cudnnBackendDescriptor_t *operations, struct error *err)
{
	struct dnn_graph *graph = &routine->graph;
	int ret = dnn_describe(graph, &routine->task, err);
	const struct attribute attributes[] = {
		ONE(OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t, queue->cudnn),
		{ CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
		  graph->operation_count, graph->operations },
	};

	if (ret)
		return ret;
	*operations = dnn_make(graph, OPERATIONGRAPH, attributes);
	if (graph->status)
		return runtime_library_error(-ENOENT, "cuDNN", cudnnGetErrorString(graph->status),
					     err);
	return 0;
}

int dnn_prepare(struct gpu_queue *queue, struct gpu_routine *routine, int rank, struct error *err)
{
	cudnnBackendDescriptor_t operations = NULL;
	int ret;

	if (!queue->cudnn) {
		cudnnHandle_t handle;

		ret = check(cudnnCreate(&handle), err);
		if (ret)
			return ret;
		ret = check(cudnnSetStream(handle, queue->stream), err);
		if (ret) {
			cudnnDestroy(handle);
			return ret;
		}
		queue->cudnn = handle;
	}
	ret = describe_operations(queue, routine, &operations, err);
	if (ret)
		return ret;
	ret = search(queue, routine, operations, CUDNN_HEUR_MODE_A, &rank);
	if (ret == -ENOENT)
		ret = search(queue, routine, operations, CUDNN_HEUR_MODE_FALLBACK, &rank);
	if (ret == -ENOTSUP)
		return runtime_library_error(ret, routine->name, "it has no plan that fits", err);
	return ret ? runtime_library_error(ret, "cuDNN", "no further engine can run it", err) : 0;
}

/* The variant pack is read during the call, so it need not outlast it. */
int dnn_perform(struct gpu_queue *queue, const struct gpu_routine *routine,
		const struct gpu_operands *operands, struct error *err)
{
	const struct dnn_graph *graph = &routine->graph;
	const void *by_id[] = {
		[TENSOR_IN] = operands->in,	      [TENSOR_WEIGHTS] = operands->weights,
		[TENSOR_OUT] = operands->out,	      [TENSOR_BIAS] = operands->bias,
		[TENSOR_RESIDUAL] = operands->out,    [TENSOR_VALUES] = operands->values,
		[TENSOR_SCALE] = &routine->task.gain,
	};
	const void *addresses[ARRAY_SIZE(graph->operands)];
	const struct attribute attributes[] = {
		{ CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, graph->operand_count,
		  graph->operands },
		{ CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, graph->operand_count,
		  addresses },
		{ CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &operands->workspace },
	};
	struct dnn_graph call = { 0 };
	cudnnBackendDescriptor_t pack;
	cudnnStatus_t status;

	for (int i = 0; i < graph->operand_count; i++)
		addresses[i] = by_id[graph->operands[i]];
	pack = dnn_make(&call, VARIANT_PACK, attributes);
	status = call.status;
	if (!status)
		status = cudnnBackendExecute(queue->cudnn, graph->plan, pack);
	dnn_release(&call);
	return check(status, err);
}

void dnn_release(struct dnn_graph *graph)
{
	while (graph->held_count)
		drop_last(graph);
}
