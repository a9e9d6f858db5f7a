// SPDX-License-Identifier: MIT
#include "train/finetune/gradient_codec.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"

/* Of PowerSGD. A network's filters have far more to spare than a head has. */
#define RATIO 128

struct gradient_codec {
	struct stage *stage;
	size_t size;
	uint8_t *message; /* that is being made or read */
	struct {
		struct compressor compressor;
		size_t offset;
	} parts[];
};

int gradient_codec_create(struct gradient_codec **result, struct stage *stage,
			  enum compression compression, uint64_t seed, struct error *err)
{
	struct gradient_codec *codec =
		calloc(1, sizeof(*codec) + stage->group_count * sizeof(*codec->parts));
	int ret = 0;

	*result = codec;
	if (!codec)
		return error_memory(err);
	codec->stage = stage;
	for (size_t i = 0; !ret && i < stage->group_count; i++) {
		const struct parameter_group *group = &stage->groups[i];
		struct compress_format format = {
			.compression = group->is_matrix ? compression : COMPRESSION_NONE,
			.rows = group->rows,
			.columns = group->columns,
			.ratio = RATIO,
		};

		codec->parts[i].offset = codec->size;
		codec->size += compress_size(format);
		ret = compressor_init(&codec->parts[i].compressor, format, seed + (i << 40), err);
	}
	return ret;
}

void gradient_codec_destroy(struct gradient_codec *codec)
{
	for (size_t i = 0; codec && i < codec->stage->group_count; i++)
		compressor_release(&codec->parts[i].compressor);
	free(codec);
}

size_t gradient_codec_size(const struct gradient_codec *codec)
{
	return codec->size;
}

static int send_group(void *context, size_t index, int thread, struct error *err)
{
	struct gradient_codec *codec = context;
	struct compressor *compressor = &codec->parts[index].compressor;
	const struct parameter_group *group = &codec->stage->groups[index];
	float *gradients = codec->stage->gradients + group->first;
	struct bytes part = { 0 };
	int ret;

	cpu_add_scaled(compressor->pending, gradients, 1, group->rows * group->columns);
	memset(gradients, 0, group->rows * group->columns * sizeof(*gradients));
	ret = compressor_send(compressor, &part, err);
	if (!ret)
		memcpy(codec->message + codec->parts[index].offset, part.data, part.size);
	bytes_release(&part);
	return ret == -ERANGE ? error_diverged(err) : ret;
}

int gradient_codec_send(struct gradient_codec *codec, struct bytes *out, struct error *err)
{
	const struct stage *stage = codec->stage;

	codec->message = bytes_extend(out, codec->size);
	if (!codec->message)
		return error_memory(err);
	return thread_pool_run(stage->settings.pool, stage->group_count, send_group, codec, err);
}

static int add_group(void *context, size_t index, int thread, struct error *err)
{
	const struct gradient_codec *codec = context;
	struct compress_format format = codec->parts[index].compressor.format;
	struct slice part = { .data = codec->message + codec->parts[index].offset,
			      .size = compress_size(format) };

	return compress_add(codec->stage->gradients + codec->stage->groups[index].first, format,
			    part, err);
}

int gradient_codec_add(struct gradient_codec *codec, struct slice message, struct error *err)
{
	const struct stage *stage = codec->stage;

	if (message.size != codec->size)
		return error_malformed(err, "the gradients have the wrong size");
	codec->message = (uint8_t *)message.data;
	return thread_pool_run(stage->settings.pool, stage->group_count, add_group, codec, err);
}
