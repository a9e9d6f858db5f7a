// SPDX-License-Identifier: MIT
/* Batches of JPEGs through nvJPEG: in hardware, if the card has some and it takes the file. */
#include <stdlib.h>

#include "engine/cuda/plugin.h"

/* Refuse damaged files, so that the host writes the warning. Upsample chroma as libjpeg does. */
#define FLAGS ((NVJPEG_FLAGS_BITSTREAM_STRICT) | (NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION))

/*
 * nvJPEG does a batch's Huffman decoding on the card only for 50 files or more. That many large
 * photos never fit, so each is decoded alone.
 */
#define LARGE_PIXELS 1000000

/* The photos for one kind of decoder. */
struct group {
	const unsigned char *data[GPU_BATCH_LIMIT];
	size_t sizes[GPU_BATCH_LIMIT];
	nvjpegImage_t images[GPU_BATCH_LIMIT];
	nvjpegDecodeParams_t parameters[GPU_BATCH_LIMIT];
	int count;
};

void decoders_open(struct gpu_device *device)
{
	static const nvjpegBackend_t backends[] = {
		[DECODER_HARDWARE] = NVJPEG_BACKEND_HARDWARE,
		[DECODER_GENERAL] = NVJPEG_BACKEND_GPU_HYBRID,
	};

	const char *refused = secure_getenv("NDPIPE_NO_HARDWARE_JPEG");

	for (int kind = 0; kind < DECODER_KINDS; kind++) {
		nvjpegHandle_t handle;

		if (kind == DECODER_HARDWARE && refused && *refused)
			continue;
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

static void release_single(struct single_decoder *single)
{
	if (single->state)
		nvjpegJpegStateDestroy(single->state);
	if (single->file)
		nvjpegJpegStreamDestroy(single->file);
	if (single->parameters)
		nvjpegDecodeParamsDestroy(single->parameters);
	if (single->memory)
		nvjpegBufferDeviceDestroy(single->memory);
	if (single->pinned)
		nvjpegBufferPinnedDestroy(single->pinned);
	if (single->decoder)
		nvjpegDecoderDestroy(single->decoder);
	*single = (struct single_decoder){ 0 };
}

void decoders_release(struct gpu_queue *queue)
{
	release_single(&queue->single);
	for (size_t i = 0; i < ARRAY_SIZE(queue->shrinking); i++)
		if (queue->shrinking[i])
			nvjpegDecodeParamsDestroy(queue->shrinking[i]);
	if (queue->header)
		nvjpegJpegStreamDestroy(queue->header);
	for (int kind = 0; kind < DECODER_KINDS; kind++)
		if (queue->states[kind])
			nvjpegJpegStateDestroy(queue->states[kind]);
}

/* The hardware's parameters for a JPEG, or NULL. */
static nvjpegDecodeParams_t shrinking_for(struct gpu_queue *queue, const struct gpu_jpeg *jpeg)
{
	nvjpegHandle_t hardware = queue->device->decoders[DECODER_HARDWARE];
	nvjpegScaleFactor_t factor = __builtin_ctz(jpeg->shrink);
	nvjpegDecodeParams_t parameters;

	if (queue->shrinking[factor] || !hardware ||
	    nvjpegDecodeParamsCreate(hardware, &parameters))
		return queue->shrinking[factor];
	if (nvjpegDecodeParamsSetOutputFormat(parameters, NVJPEG_OUTPUT_RGBI) ||
	    nvjpegDecodeParamsSetScaleFactor(parameters, factor))
		nvjpegDecodeParamsDestroy(parameters);
	else
		queue->shrinking[factor] = parameters;
	return queue->shrinking[factor];
}

/* The kind of decoder that takes a JPEG, or DECODER_KINDS if none does. */
static enum decoder_kind choose(struct gpu_queue *queue, const struct gpu_jpeg *jpeg)
{
	nvjpegHandle_t hardware = queue->device->decoders[DECODER_HARDWARE];
	nvjpegHandle_t handle = hardware ?: queue->device->decoders[DECODER_GENERAL];
	nvjpegDecodeParams_t parameters = shrinking_for(queue, jpeg);
	unsigned int width = 0, height = 0;
	int unsupported = 1; /* it sets this to zero for a file that it supports */

	if (!handle || (!queue->header && nvjpegJpegStreamCreate(handle, &queue->header)))
		return DECODER_KINDS;
	if (nvjpegJpegStreamParseHeader(handle, jpeg->data, jpeg->size, queue->header) ||
	    nvjpegJpegStreamGetFrameDimensions(queue->header, &width, &height))
		return DECODER_KINDS;
	/* The destination was sized by libjpeg's reading of the header, so nvJPEG has to agree. */
	if (DIV_ROUND_UP((int)width, jpeg->shrink) != jpeg->width ||
	    DIV_ROUND_UP((int)height, jpeg->shrink) != jpeg->height)
		return DECODER_KINDS;
	if (parameters &&
	    !nvjpegDecodeBatchedSupportedEx(hardware, queue->header, parameters, &unsupported) &&
	    !unsupported)
		return DECODER_HARDWARE;
	return jpeg->shrink == 1 ? DECODER_GENERAL : DECODER_KINDS;
}

/* Initialising again sets the batch's size, and clears up after a batch that failed. */
static nvjpegStatus_t decode_group(struct gpu_queue *queue, enum decoder_kind kind,
				   struct group *group)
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
	if (status)
		return status;
	if (kind == DECODER_HARDWARE)
		return nvjpegDecodeBatchedEx(handle, queue->states[kind], group->data, group->sizes,
					     group->images, group->parameters, queue->stream);
	return nvjpegDecodeBatched(handle, queue->states[kind], group->data, group->sizes,
				   group->images, queue->stream);
}

static nvjpegStatus_t start_single(struct single_decoder *single, nvjpegHandle_t handle)
{
	nvjpegStatus_t status;

	if (single->ready || !handle)
		return handle ? NVJPEG_STATUS_SUCCESS : NVJPEG_STATUS_NOT_INITIALIZED;
	release_single(single);
	status = nvjpegDecoderCreate(handle, NVJPEG_BACKEND_GPU_HYBRID, &single->decoder);
	if (!status)
		status = nvjpegDecoderStateCreate(handle, single->decoder, &single->state);
	if (!status)
		status = nvjpegBufferPinnedCreate(handle, NULL, &single->pinned);
	if (!status)
		status = nvjpegBufferDeviceCreate(handle, NULL, &single->memory);
	if (!status)
		status = nvjpegDecodeParamsCreate(handle, &single->parameters);
	if (!status)
		status = nvjpegJpegStreamCreate(handle, &single->file);
	if (!status)
		status = nvjpegDecodeParamsSetOutputFormat(single->parameters, NVJPEG_OUTPUT_RGBI);
	if (!status)
		status = nvjpegStateAttachPinnedBuffer(single->state, single->pinned);
	if (!status)
		status = nvjpegStateAttachDeviceBuffer(single->state, single->memory);
	single->ready = !status;
	return status;
}

static nvjpegStatus_t decode_alone(struct gpu_queue *queue, const struct gpu_jpeg *jpeg)
{
	nvjpegHandle_t handle = queue->device->decoders[DECODER_GENERAL];
	nvjpegImage_t image = { .channel = { jpeg->pixels }, .pitch = { jpeg->pitch } };
	struct single_decoder *single = &queue->single;
	nvjpegStatus_t status;

	status = start_single(single, handle);
	if (!status)
		status = nvjpegJpegStreamParse(handle, jpeg->data, jpeg->size, 0, 0, single->file);
	if (!status)
		status = nvjpegDecodeJpegHost(handle, single->decoder, single->state,
					      single->parameters, single->file);
	if (!status)
		status = nvjpegDecodeJpegTransferToDevice(handle, single->decoder, single->state,
							  single->file, queue->stream);
	if (!status)
		status = nvjpegDecodeJpegDevice(handle, single->decoder, single->state, &image,
						queue->stream);
	/* The next file uses the same buffers. */
	return cudaStreamSynchronize(queue->stream) ? NVJPEG_STATUS_EXECUTION_FAILED : status;
}

static nvjpegStatus_t decode_groups(struct gpu_queue *queue, struct group *groups,
				    const struct gpu_jpeg *jpegs, size_t count)
{
	nvjpegStatus_t status;

	for (const struct gpu_jpeg *jpeg = jpegs; jpeg < jpegs + count; jpeg++) {
		enum decoder_kind kind = choose(queue, jpeg);
		struct group *group = &groups[kind];

		if (kind == DECODER_KINDS)
			continue;
		if (kind == DECODER_GENERAL && (int64_t)jpeg->width * jpeg->height > LARGE_PIXELS) {
			status = decode_alone(queue, jpeg);
			if (status)
				return status;
			continue;
		}
		group->parameters[group->count] = shrinking_for(queue, jpeg);
		group->data[group->count] = jpeg->data;
		group->sizes[group->count] = jpeg->size;
		group->images[group->count++] =
			(nvjpegImage_t){ .channel = { jpeg->pixels }, .pitch = { jpeg->pitch } };
	}
	status = decode_group(queue, DECODER_HARDWARE, &groups[DECODER_HARDWARE]);
	if (status)
		return status;
	return decode_group(queue, DECODER_GENERAL, &groups[DECODER_GENERAL]);
}

int decoders_decode(struct gpu_queue *queue, const struct gpu_jpeg *jpegs, size_t count,
		    struct error *err)
{
	struct group groups[DECODER_KINDS] = { 0 };
	nvjpegStatus_t status = decode_groups(queue, groups, jpegs, count);
	int ret;

	/* Its manual does not say when it has finished with the arrays. */
	ret = runtime_check(cudaStreamSynchronize(queue->stream), "decoding", err);
	if (ret)
		return ret;
	if (status == NVJPEG_STATUS_ALLOCATOR_FAILURE)
		return runtime_library_error(-ENOMEM, "nvJPEG", "out of memory", err);
	return status ? runtime_library_error(-EBADMSG, "nvJPEG", "it cannot decode this", err) : 0;
}
