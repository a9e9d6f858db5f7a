/* SPDX-License-Identifier: MIT */
/* The inside of ndpipe-cuda.so, which provides engine/gpu/device.h through NVIDIA's libraries. */
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nvjpeg.h>

#include "engine/gpu/device.h"

#if CUDART_VERSION < 12000 || CUDNN_MAJOR < 9
#error "The plug-in needs CUDA 12 and cuDNN 9, or later."
#endif

enum decoder_kind {
	DECODER_HARDWARE,
	DECODER_GENERAL,
	DECODER_KINDS
};

struct gpu_device {
	int index;
	nvjpegHandle_t decoders[DECODER_KINDS]; /* NULL for a kind that the card does not have */
	void *nvml, *nvml_device; /* or NULL */
};

/* For one large JPEG at a time, with its Huffman decoding on the card. */
struct single_decoder {
	nvjpegJpegDecoder_t decoder;
	nvjpegJpegState_t state;
	nvjpegBufferPinned_t pinned;
	nvjpegBufferDevice_t memory;
	nvjpegDecodeParams_t parameters;
	nvjpegJpegStream_t file;
	bool ready;
};

/* Each library's part is made at its first use. */
struct gpu_queue {
	struct gpu_device *device;
	cudaStream_t stream;
	cudaEvent_t event, timers[2];
	cudnnHandle_t cudnn;
	cublasLtHandle_t cublas;
	nvjpegJpegState_t states[DECODER_KINDS];
	nvjpegJpegStream_t header;
	nvjpegDecodeParams_t shrinking[4]; /* by nvjpegScaleFactor_t */
	struct single_decoder single;
};

/* A convolution has 8 tensors, 4 operations and what they do, a graph, and a few for the plan. */
#define DESCRIPTOR_LIMIT 64

/* cuDNN's descriptors may refer to earlier ones, so all are kept until the plan goes. */
struct dnn_graph {
	cudnnBackendDescriptor_t held[DESCRIPTOR_LIMIT];
	int held_count;
	cudnnStatus_t status; /* the first failure sticks */
	cudnnBackendDescriptor_t operations[4], plan;
	int operation_count;
	int64_t operands[5]; /* the ids of the tensors that need an address */
	int operand_count;
};

struct product {
	cublasLtMatmulDesc_t operation;
	cublasLtMatrixLayout_t weights, in, out;
	cublasLtMatmulAlgo_t algorithm;
};

struct gpu_routine {
	struct gpu_device *device;
	cudaGraphExec_t recording; /* or else it performs @task */
	struct gpu_task task;
	char name[48];
	struct dnn_graph graph;
	struct product product;
};

/* Turn a CUDA status into an error of ours, which is ERROR_GPU_LOST if the device is lost. */
int runtime_check(cudaError_t status, const char *doing, struct error *err);

/* The same for a library's failure. Returns @code unless the device is lost. */
int runtime_library_error(int code, const char *library, const char *cause, struct error *err);

/* Describing a task needs no device. On failure too, release what was described. */
int dnn_describe(struct dnn_graph *graph, const struct gpu_task *task, struct error *err);
int dnn_prepare(struct gpu_queue *queue, struct gpu_routine *routine, int rank, struct error *err);
int dnn_perform(struct gpu_queue *queue, const struct gpu_routine *routine,
		const struct gpu_operands *operands, struct error *err);
void dnn_release(struct dnn_graph *graph);

int product_describe(struct product *product, const struct gpu_task *task, struct error *err);
int product_prepare(struct gpu_queue *queue, struct gpu_routine *routine, int rank,
		    struct error *err);
int product_perform(struct gpu_queue *queue, const struct gpu_routine *routine,
		    const struct gpu_operands *operands, struct error *err);
void product_release(struct product *product);

void decoders_open(struct gpu_device *device);
void decoders_close(struct gpu_device *device);
int decoders_decode(struct gpu_queue *queue, const struct gpu_jpeg *jpegs, size_t count,
		    struct error *err);
void decoders_release(struct gpu_queue *queue);

/* NVML comes with the driver, and is optional. @driver gets the driver's version. */
void monitor_open(struct gpu_device *device, char *driver, size_t size);
void monitor_close(struct gpu_device *device);
double monitor_joules(struct gpu_device *device);
