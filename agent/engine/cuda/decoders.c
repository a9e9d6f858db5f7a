// SPDX-License-Identifier: MIT
/* Batches of JPEGs through nvJPEG: in hardware, if the card has some and it takes the file. */
#include <stdlib.h>

#include "engine/cuda/plugin.h"

/* Refuse damaged files, so that the host words the warning, and enlarge colour as libjpeg does. */
#define FLAGS ((NVJPEG_FLAGS_BITSTREAM_STRICT) | (NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION))

/* The photos for one kind of decoder. */
struct group {
	const unsigned char **data;
	size_t *sizes;
	nvjpegImage_t *images;
	int count;
};

void decoders_open(struct gpu_device *device)
{
	static const nvjpegBackend_t backends[] = {
		[DECODER_HARDWARE] = NVJPEG_BACKEND_HARDWARE,
		[DECODER_GENERAL] = NVJPEG_BACKEND_GPU_HYBRID,
	};

	for (int kind = 0; kind < DECODER_KINDS; kind++) {
		nvjpegHandle_t handle;

		if (!nvjpegCreateEx(backends[kind], NULL, NULL, FLAGS, &handle) ||
		    !nvjpegCreateEx(backends[kind], NULL, NULL, NVJPEG_FLAGS_BITSTREAM_STRICT,
				    &handle))
			device->decoders[kind] = handle;
	}
}

void decoders_close(struct gpu_device *device)
{
	for (int kind = 0; kind < DECODER_KINDS; kind++)
		if (device->decoders[kind])
			nvjpegDestroy(device->decoders[kind]);
}

void decoders_release(struct gpu_queue *queue)
{
	if (queue->header)
		nvjpegJpegStreamDestroy(queue->header);
	for (int kind = 0; kind < DECODER_KINDS; kind++)
		if (queue->states[kind])
			nvjpegJpegStateDestroy(queue->states[kind]);
}

static int check(nvjpegStatus_t status, struct error *err)
{
	if (status == NVJPEG_STATUS_ALLOCATOR_FAILURE)
		return runtime_blame(-ENOMEM, "nvJPEG", "out of memory", err);
	return status ? runtime_blame(-EBADMSG, "nvJPEG", "it cannot decode this", err) : 0;
}

/* The destination was sized by libjpeg's reading of the header, so nvJPEG has to agree with that. */
static nvjpegStatus_t choose(struct gpu_queue *queue, const struct gpu_jpeg *jpeg,
			     enum decoder_kind *kind)
{
	nvjpegHandle_t hardware = queue->device->decoders[DECODER_HARDWARE];
	nvjpegHandle_t handle = hardware ?: queue->device->decoders[DECODER_GENERAL];
	nvjpegStatus_t status = handle ? NVJPEG_STATUS_SUCCESS : NVJPEG_STATUS_NOT_INITIALIZED;
	unsigned int width = 0, height = 0;
	int unsupported = 1; /* it sets this to zero for a file that it supports */

	if (!status && !queue->header)
		status = nvjpegJpegStreamCreate(handle, &queue->header);
	if (!status)
		status =
			nvjpegJpegStreamParseHeader(handle, jpeg->data, jpeg->size, queue->header) ?:
				nvjpegJpegStreamGetFrameDimensions(queue->header, &width, &height);
	if (status || (int)width != jpeg->width || (int)height != jpeg->height)
		return status ?: NVJPEG_STATUS_BAD_JPEG;
	if (hardware && nvjpegDecodeBatchedSupported(hardware, queue->header, &unsupported))
		unsupported = 1;
	*kind = unsupported ? DECODER_GENERAL : DECODER_HARDWARE;
	return NVJPEG_STATUS_SUCCESS;
}

/* Initialising again sets the batch's size, and clears up after a batch that failed. */
static nvjpegStatus_t decode_group(struct gpu_queue *queue, enum decoder_kind kind,
				   const struct group *group)
{
	nvjpegHandle_t handle = queue->device->decoders[kind];
	nvjpegStatus_t status = handle ? NVJPEG_STATUS_SUCCESS : NVJPEG_STATUS_NOT_INITIALIZED;

	if (!group->count)
		return NVJPEG_STATUS_SUCCESS;
	if (!status && !queue->states[kind])
		status = nvjpegJpegStateCreate(handle, &queue->states[kind]);
	if (!status)
		status = nvjpegDecodeBatchedInitialize(handle, queue->states[kind], group->count, 1,
						       NVJPEG_OUTPUT_RGBI);
	return status ?:
			nvjpegDecodeBatched(handle, queue->states[kind], group->data, group->sizes,
					    group->images, queue->stream);
}

static nvjpegStatus_t decode_groups(struct gpu_queue *queue, struct group *groups,
				    const struct gpu_jpeg *jpegs, size_t count)
{
	for (const struct gpu_jpeg *jpeg = jpegs; jpeg < jpegs + count; jpeg++) {
		enum decoder_kind kind = DECODER_GENERAL;
		nvjpegStatus_t status = choose(queue, jpeg, &kind);
		struct group *group = &groups[kind];

		if (status)
			return status;
		group->data[group->count] = jpeg->data;
		group->sizes[group->count] = jpeg->size;
		group->images[group->count++] =
			(nvjpegImage_t){ { jpeg->pixels }, { jpeg->pitch } };
	}
	return decode_group(queue, DECODER_HARDWARE, &groups[DECODER_HARDWARE]) ?:
		       decode_group(queue, DECODER_GENERAL, &groups[DECODER_GENERAL]);
}

int decoders_decode(struct gpu_queue *queue, const struct gpu_jpeg *jpegs, size_t count,
		    struct error *err)
{
	const unsigned char **data = calloc(DECODER_KINDS * count, sizeof(*data));
	nvjpegImage_t *images = calloc(DECODER_KINDS * count, sizeof(*images));
	size_t *sizes = calloc(DECODER_KINDS * count, sizeof(*sizes));
	int ret;

	if (data && images && sizes) {
		struct group groups[DECODER_KINDS] = {
			{ data, sizes, images }, { data + count, sizes + count, images + count }
		};
		nvjpegStatus_t status = decode_groups(queue, groups, jpegs, count);

		/* Its manual does not say when it has finished with the arrays. */
		ret = runtime_check(cudaStreamSynchronize(queue->stream), "decoding", err) ?:
			      check(status, err);
	} else {
		ret = error_memory(err);
	}
	free(sizes);
	free(images);
	free(data);
	return ret;
}
