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

struct compress_format gradient_codec_format(const struct parameter_group *parameter_group,
					     enum compression compression)
{
	return (struct compress_format){ .compression = parameter_group->is_matrix ?
						 compression :
						 COMPRESSION_NONE,
					 .rows = parameter_group->rows,
					 .columns = parameter_group->columns,
					 .ratio = RATIO };
}

int gradient_codec_create(struct gradient_codec **result, struct stage *stage,
			  enum compression compression, uint64_t seed, struct error *err)
{
	struct gradient_codec *gradient_codec =
		calloc(1,
		       sizeof(*gradient_codec) +
			       stage->parameter_group_count * sizeof(*gradient_codec->parts));
	int ret = 0;

	*result = gradient_codec;
	if (!gradient_codec)
		return error_memory(err);
	gradient_codec->stage = stage;
	for (size_t i = 0; !ret && i < stage->parameter_group_count; i++) {
		struct compress_format format =
			gradient_codec_format(&stage->parameter_groups[i], compression);

		gradient_codec->parts[i].offset = gradient_codec->size;
		gradient_codec->size += compress_size(format);
		ret = compressor_init(&gradient_codec->parts[i].compressor, format,
				      seed + (i << 40), err);
	}
	return ret;
}

void gradient_codec_destroy(struct gradient_codec *gradient_codec)
{
	for (size_t i = 0; gradient_codec && i < gradient_codec->stage->parameter_group_count; i++)
		compressor_release(&gradient_codec->parts[i].compressor);
	free(gradient_codec);
}

size_t gradient_codec_size(const struct gradient_codec *gradient_codec)
{
	return gradient_codec->size;
}

static int send_parameter_group(void *context, size_t index, int thread, struct error *err)
{
	struct gradient_codec *gradient_codec = context;
	struct compressor *compressor = &gradient_codec->parts[index].compressor;
	const struct parameter_group *parameter_group =
		&gradient_codec->stage->parameter_groups[index];
	float *gradients = gradient_codec->stage->gradients + parameter_group->at;
	struct bytes part = { 0 };
	int ret;

	cpu_add_scaled(compressor->pending, gradients, 1,
		       parameter_group->rows * parameter_group->columns);
	memset(gradients, 0, parameter_group->rows * parameter_group->columns * sizeof(*gradients));
	ret = compressor_send(compressor, &part, err);
	if (!ret)
		memcpy(gradient_codec->message + gradient_codec->parts[index].offset, part.data,
		       part.size);
	bytes_release(&part);
	return ret == -ERANGE ? error_diverged(err) : ret;
}

int gradient_codec_send(struct gradient_codec *gradient_codec, struct bytes *out, struct error *err)
{
	const struct stage *stage = gradient_codec->stage;

	gradient_codec->message = bytes_extend(out, gradient_codec->size);
	if (!gradient_codec->message)
		return error_memory(err);
	return thread_pool_run(stage->settings.pool, stage->parameter_group_count,
			       send_parameter_group, gradient_codec, err);
}

static int add_parameter_group(void *context, size_t index, int thread, struct error *err)
{
	const struct gradient_codec *gradient_codec = context;
	struct compress_format format = gradient_codec->parts[index].compressor.format;
	struct slice part = { .data = gradient_codec->message + gradient_codec->parts[index].offset,
			      .size = compress_size(format) };

	return compress_add(gradient_codec->stage->gradients +
				    gradient_codec->stage->parameter_groups[index].at,
			    format, part, err);
}

int gradient_codec_add(struct gradient_codec *gradient_codec, struct slice *in, struct error *err)
{
	const struct stage *stage = gradient_codec->stage;

	gradient_codec->message = (uint8_t *)in->data;
	if (!slice_take(in, NULL, gradient_codec->size))
		return error_malformed(err, "the gradients are cut short");
	return thread_pool_run(stage->settings.pool, stage->parameter_group_count,
			       add_parameter_group, gradient_codec, err);
}
