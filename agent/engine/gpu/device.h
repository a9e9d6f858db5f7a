/* SPDX-License-Identifier: MIT */
/*
 * All that the GPU backend asks of a device. The CUDA plug-in provides this table, and so does the
 * tests' double. It is no stable interface: a plug-in serves only the version that it came with.
 *
 * A queue runs its work in order, some time after it is queued and by the time that it has been
 * waited for. Until then, whatever that work reads or writes must stay as it is. A queue is for
 * one thread at a time; the device's own functions are for any.
 */
#pragma once

#include "base/error.h"
#include "kernels/cuda/call.h"

#define GPU_OPERATIONS_SYMBOL "ndpipe_gpu_operations"

/* The most photos that are decoded or computed at once. */
#define GPU_BATCH_LIMIT 128

/* The device is unusable from now on. After any other error it still works. */
#define ERROR_GPU_LOST (-ENOTRECOVERABLE)

struct gpu_device;
struct gpu_queue;
struct gpu_routine;

struct gpu_facts {
	char name[32]; /* as in --device and --stats */
	char card[128];
	char software[256]; /* every version on which results depend */
	bool shrinks; /* its decoder can shrink a JPEG */
};

/* Decoded to three bytes a pixel. */
struct gpu_jpeg {
	const uint8_t *data; /* on the host */
	size_t size;
	int shrink; /* by 1, 2, 4 or 8 */
	int width, height; /* after that, rounded up */
	uint8_t *pixels;
	size_t pitch;
};

/* One row-major matrix for each item of the batch. */
struct gpu_matrix {
	int row_stride;
	int64_t item_stride;
};

/* Work for a library. Everything is fp16, unless it says otherwise, and is summed in fp32. */
struct gpu_task {
	enum {
		/* Weights are [output channel][y][x][input channel of the group]. */
		GPU_CONVOLUTION,
		GPU_PRODUCT, /* out[rows][columns] = gain * in[rows][depth] * weights */
		/* Attention of @shape in @groups heads: @in is the queries, @weights the keys. */
		GPU_ATTENTION,
	} kind;
	int batch;
	bool accumulates; /* adds to what the output holds */
	bool fused; /* then adds the bias, and applies the activation */
	enum cuda_activation activation;
	size_t workspace_size;

	struct shape shape, in_shape;
	struct window window;
	int groups;

	int rows, columns, depth;
	struct gpu_matrix in, weights, out;
	bool transposed; /* weights are [columns][depth] */
	bool f32_output; /* the output is fp32 */
	float gain;
	int alignment; /* in bytes, of every operand; 16 for a convolution */
};

struct gpu_operands {
	void *out;
	const half *in, *weights, *bias;
	void *workspace;
	const half *values; /* of attention */
};

struct gpu_operations {
	const char *version;

	int (*open)(struct gpu_device **device, int index, struct gpu_facts *facts,
		    struct error *err);
	void (*close)(struct gpu_device *device);
	size_t (*free_memory)(struct gpu_device *device);
	double (*joules)(struct gpu_device *device); /* since some time; NaN if unknown */

	/* Aligned to 256 bytes. NULL may be released. */
	int (*allocate)(struct gpu_device *device, void **memory, size_t size, struct error *err);
	void (*release)(struct gpu_device *device, void *memory);
	/* Let the device reach whole pages of the host's by DMA. */
	int (*pin)(struct gpu_device *device, void *pages, size_t size, struct error *err);
	void (*unpin)(struct gpu_device *device, void *pages);

	int (*queue_create)(struct gpu_device *device, struct gpu_queue **queue, struct error *err);
	void (*queue_destroy)(struct gpu_queue *queue); /* after its routines, and a wait */
	int (*wait)(struct gpu_queue *queue, struct error *err);

	/*
	 * The library's choice number @rank for @task, for use on @queue. -ENOENT past the last,
	 * and -ENOTSUP for one that is not to be used.
	 */
	int (*prepare)(struct gpu_queue *queue, struct gpu_routine **routine,
		       const struct gpu_task *task, int rank, struct error *err);
	/* Between these two calls, work is not run but recorded as one routine: a CUDA graph. */
	int (*start_recording)(struct gpu_queue *queue, struct error *err);
	int (*end_recording)(struct gpu_queue *queue, struct gpu_routine **routine,
			     struct error *err);
	void (*discard)(struct gpu_routine *routine); /* which may be NULL */
	const char *(*name)(
		const struct gpu_routine *routine); /* of a library's routine, to show */
	/* Perform @recording, perhaps several times, and wait. @seconds is for one pass. */
	int (*time)(struct gpu_queue *queue, const struct gpu_routine *recording, double *seconds,
		    struct error *err);

	/* The rest queue work. Their structures and arrays are not needed once they return. */
	int (*copy)(struct gpu_queue *queue, void *to, const void *from, size_t size,
		    struct error *err);
	int (*launch)(struct gpu_queue *queue, const struct cuda_call *call, struct error *err);
	/* A recording takes no operands. */
	int (*perform)(struct gpu_queue *queue, const struct gpu_routine *routine,
		       const struct gpu_operands *operands, struct error *err);
	/* One status covers the batch. Even on success, a JPEG may have been silently skipped. */
	int (*decode)(struct gpu_queue *queue, const struct gpu_jpeg *jpegs, size_t count,
		      struct error *err);
	/* Later work on @queue waits for the work now on @leader. The caller holds both. */
	int (*follow)(struct gpu_queue *queue, struct gpu_queue *leader, struct error *err);
};
