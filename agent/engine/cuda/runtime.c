// SPDX-License-Identifier: MIT
/* The table of operations, and those that the CUDA runtime does itself. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/cuda/plugin.h"

#define OLDEST_CAPABILITY 75

/* CUDA's current device is set for each thread, and any thread may call. */
static int select_device(const struct gpu_device *device, struct error *err)
{
	return runtime_check(cudaSetDevice(device->index), "selecting the card", err);
}

static int find_card(int index, struct cudaDeviceProp *card, struct error *err)
{
	int count = 0;
	cudaError_t status = cudaGetDeviceCount(&count);

	if (status == cudaSuccess && index >= count)
		return error_set(err, -ENODEV, "there is no card %d: CUDA sees %d, counted from 0",
				 index, count);
	if (status == cudaSuccess)
		status = cudaGetDeviceProperties(card, index);
	if (status != cudaSuccess)
		return error_set(err, -ENODEV, "CUDA says: %s", cudaGetErrorString(status));
	if (10 * card->major + card->minor < OLDEST_CAPABILITY)
		return error_set(err, -ENODEV, "the %s is older than a T4", card->name);
	/* Waiting threads sleep, and leave the cores to those that decode. */
	status = cudaInitDevice(index, cudaDeviceScheduleBlockingSync, cudaInitDeviceFlagsAreValid);
	if (status == cudaSuccess)
		return 0;
	return error_set(err, -ENODEV, "the %s does not start: %s", card->name,
			 cudaGetErrorString(status));
}

static void describe(struct gpu_device *device, const struct cudaDeviceProp *card,
		     struct gpu_facts *facts)
{
	int interface = 0, runtime = 0, jpeg[3] = { 0 };
	char driver[80] = "unknown";

	monitor_open(device, driver, sizeof(driver));
	cudaDriverGetVersion(&interface);
	cudaRuntimeGetVersion(&runtime);
	nvjpegGetProperty(MAJOR_VERSION, &jpeg[0]);
	nvjpegGetProperty(MINOR_VERSION, &jpeg[1]);
	nvjpegGetProperty(PATCH_LEVEL, &jpeg[2]);
	snprintf(facts->name, sizeof(facts->name), "cuda:%d", device->index);
	snprintf(facts->card, sizeof(facts->card), "%.100s", card->name);
	snprintf(facts->software, sizeof(facts->software),
		 "driver %s (%d), CUDA %d, cuDNN %zu, cuBLASLt %zu, nvJPEG %d.%d.%d %s hardware",
		 driver, interface, runtime, cudnnGetVersion(), cublasLtGetVersion(), jpeg[0],
		 jpeg[1], jpeg[2], device->decoders[DECODER_HARDWARE] ? "with" : "without");
	facts->shrinks = device->decoders[DECODER_HARDWARE];
}

static int open_device(struct gpu_device **device, int index, struct gpu_facts *facts,
		       struct error *err)
{
	struct cudaDeviceProp card;
	int ret = find_card(index, &card, err);
	if (ret)
		return ret;
	ret = select_device(&(struct gpu_device){ .index = index }, err);
	if (ret)
		return ret;
	*device = calloc(1, sizeof(**device));
	if (!*device)
		return error_memory(err);
	(*device)->index = index;
	decoders_open(*device);
	describe(*device, &card, facts);
	return 0;
}

static void close_device(struct gpu_device *device)
{
	cudaSetDevice(device->index);
	decoders_close(device);
	monitor_close(device);
	free(device);
}

static size_t free_memory(struct gpu_device *device)
{
	size_t available, total;

	return cudaSetDevice(device->index) || cudaMemGetInfo(&available, &total) ? 0 : available;
}

static int allocate(struct gpu_device *device, void **memory, size_t size, struct error *err)
{
	int ret = select_device(device, err);

	if (!ret)
		ret = runtime_check(cudaMalloc(memory, size), "allocating", err);
	if (ret)
		*memory = NULL;
	return ret;
}

static void release(struct gpu_device *device, void *memory)
{
	if (memory && !cudaSetDevice(device->index))
		cudaFree(memory);
}

static int pin(struct gpu_device *device, void *pages, size_t size, struct error *err)
{
	int ret;

	ret = select_device(device, err);
	if (ret)
		return ret;
	return runtime_check(cudaHostRegister(pages, size, cudaHostRegisterDefault),
			     "pinning memory", err);
}

static void unpin(struct gpu_device *device, void *pages)
{
	if (!cudaSetDevice(device->index))
		cudaHostUnregister(pages);
}

static void queue_destroy(struct gpu_queue *queue)
{
	cudaSetDevice(queue->device->index);
	decoders_release(queue);
	if (queue->cublas)
		cublasLtDestroy(queue->cublas);
	if (queue->cudnn)
		cudnnDestroy(queue->cudnn);
	if (queue->event)
		cudaEventDestroy(queue->event);
	for (size_t i = 0; i < ARRAY_SIZE(queue->timers); i++)
		if (queue->timers[i])
			cudaEventDestroy(queue->timers[i]);
	if (queue->stream)
		cudaStreamDestroy(queue->stream);
	free(queue);
}

static int queue_create(struct gpu_device *device, struct gpu_queue **result, struct error *err)
{
	struct gpu_queue *queue = calloc(1, sizeof(*queue));
	int ret;

	*result = NULL;
	if (!queue)
		return error_memory(err);
	queue->device = device;
	ret = select_device(device, err);
	if (!ret)
		ret = runtime_check(
			cudaStreamCreateWithFlags(&queue->stream, cudaStreamNonBlocking),
			"making a stream", err);
	if (!ret)
		ret = runtime_check(cudaEventCreateWithFlags(&queue->event, cudaEventDisableTiming),
				    "making an event", err);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(queue->timers); i++)
		ret = runtime_check(cudaEventCreate(&queue->timers[i]), "making an event", err);
	if (ret)
		queue_destroy(queue);
	else
		*result = queue;
	return ret;
}

static int wait_for(struct gpu_queue *queue, struct error *err)
{
	int ret;

	ret = select_device(queue->device, err);
	if (ret)
		return ret;
	return runtime_check(cudaStreamSynchronize(queue->stream), "computing", err);
}

static void discard(struct gpu_routine *routine)
{
	if (!routine)
		return;
	cudaSetDevice(routine->device->index);
	if (routine->recording)
		cudaGraphExecDestroy(routine->recording);
	dnn_release(&routine->graph);
	product_release(&routine->product);
	free(routine);
}

static int start_routine(struct gpu_queue *queue, struct gpu_routine **routine, struct error *err)
{
	*routine = calloc(1, sizeof(**routine));
	if (!*routine)
		return error_memory(err);
	(*routine)->device = queue->device;
	return select_device(queue->device, err);
}

static int finish_routine(struct gpu_routine **routine, int status)
{
	if (status) {
		discard(*routine);
		*routine = NULL;
	}
	return status;
}

static int prepare(struct gpu_queue *queue, struct gpu_routine **routine,
		   const struct gpu_task *task, int rank, struct error *err)
{
	int ret = start_routine(queue, routine, err);

	if (!ret) {
		(*routine)->task = *task;
		if (task->kind == GPU_PRODUCT)
			ret = product_prepare(queue, *routine, rank, err);
		else
			ret = dnn_prepare(queue, *routine, rank, err);
	}
	return finish_routine(routine, ret);
}

/* The mode is relaxed, since other threads may still allocate for an older model. */
static int start_recording(struct gpu_queue *queue, struct error *err)
{
	int ret;

	ret = select_device(queue->device, err);
	if (ret)
		return ret;
	return runtime_check(cudaStreamBeginCapture(queue->stream, cudaStreamCaptureModeRelaxed),
			     "recording", err);
}

static int end_recording(struct gpu_queue *queue, struct gpu_routine **routine, struct error *err)
{
	cudaGraph_t graph = NULL;
	int ret;

	*routine = NULL;
	ret = runtime_check(cudaStreamEndCapture(queue->stream, &graph), "recording", err);
	if (!ret)
		ret = start_routine(queue, routine, err);
	if (!ret)
		ret = runtime_check(cudaGraphInstantiateWithFlags(&(*routine)->recording, graph, 0),
				    "making a graph", err);
	if (graph)
		cudaGraphDestroy(graph);
	return finish_routine(routine, ret);
}

static int copy(struct gpu_queue *queue, void *to, const void *from, size_t size, struct error *err)
{
	int ret;

	ret = select_device(queue->device, err);
	if (ret)
		return ret;
	return runtime_check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, queue->stream),
			     "copying", err);
}

static int launch(struct gpu_queue *queue, const struct cuda_call *call, struct error *err)
{
	int ret = select_device(queue->device, err);

	if (ret)
		return ret;
	cudaGetLastError(); /* clear any error of an earlier call */
	cuda_launch(call, queue->stream);
	return runtime_check(cudaGetLastError(), "launching a kernel", err);
}

static int perform(struct gpu_queue *queue, const struct gpu_routine *routine,
		   const struct gpu_operands *operands, struct error *err)
{
	int ret = select_device(queue->device, err);

	if (ret)
		return ret;
	if (routine->recording)
		return runtime_check(cudaGraphLaunch(routine->recording, queue->stream),
				     "launching a graph", err);
	if (routine->task.kind == GPU_PRODUCT)
		return product_perform(queue, routine, operands, err);
	return dnn_perform(queue, routine, operands, err);
}

static int time_recording(struct gpu_queue *queue, const struct gpu_routine *recording,
			  double *seconds, struct error *err)
{
	cudaError_t status = cudaSetDevice(queue->device->index);
	float milliseconds = 0;

	/* The first launch uploads it, and keeps the card busy while the rest is queued. */
	for (int i = 0; !status && i < 2; i++) {
		status = cudaGraphLaunch(recording->recording, queue->stream);
		if (!status)
			status = cudaEventRecord(queue->timers[i], queue->stream);
	}
	if (!status)
		status = cudaEventSynchronize(queue->timers[1]);
	if (!status)
		status = cudaEventElapsedTime(&milliseconds, queue->timers[0], queue->timers[1]);
	*seconds = milliseconds / 1e3;
	return runtime_check(status, "timing", err);
}

static const char *name_of(const struct gpu_routine *routine)
{
	return routine->name;
}

/* nvJPEG's states may not be used again, nor its hardware started, while the stream has work. */
static int decode(struct gpu_queue *queue, const struct gpu_jpeg *jpegs, size_t count,
		  struct error *err)
{
	int ret;

	ret = wait_for(queue, err);
	if (ret)
		return ret;
	return decoders_decode(queue, jpegs, count, err);
}

static int follow(struct gpu_queue *queue, struct gpu_queue *leader, struct error *err)
{
	int ret;

	ret = select_device(queue->device, err);
	if (ret)
		return ret;
	ret = runtime_check(cudaEventRecord(queue->event, leader->stream), "ordering streams", err);
	if (ret)
		return ret;
	return runtime_check(cudaStreamWaitEvent(queue->stream, queue->event, 0),
			     "ordering streams", err);
}

__attribute__((visibility("default"))) const struct gpu_operations ndpipe_gpu_operations = {
	.version = NDPIPE_VERSION,
	.open = open_device,
	.close = close_device,
	.free_memory = free_memory,
	.joules = monitor_joules,
	.allocate = allocate,
	.release = release,
	.pin = pin,
	.unpin = unpin,
	.queue_create = queue_create,
	.queue_destroy = queue_destroy,
	.wait = wait_for,
	.prepare = prepare,
	.start_recording = start_recording,
	.end_recording = end_recording,
	.discard = discard,
	.name = name_of,
	.time = time_recording,
	.copy = copy,
	.launch = launch,
	.perform = perform,
	.decode = decode,
	.follow = follow,
};
