// SPDX-License-Identifier: MIT
#include "infer/sample.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/digest.h"
#include "image/decoder.h"

/* For those that turn out to be copies, or no photos. */
#define SPARE_FACTOR 4

struct sample {
	uint64_t rank; /* by its name alone, so that it does not matter where the library lies */
	char *path;
	struct digest digest;
	bool decoded;
};

struct sample_draw {
	const struct sampler *sampler;
	struct decode_settings settings;
	struct sample *samples; /* by rank */
	size_t count, room;
	struct sample *batch; /* being decoded, into @inputs */
	float *inputs;
	size_t input_size;
	struct decoder **decoders; /* by thread */
	struct error *err;
};

int sample_offer(struct sample_draw *draw, const char *path, int64_t size)
{
	const char *name = strrchr(path, '/');
	struct sample new = { .rank = XXH3_64bits_withSeed(name, strlen(name), size) };
	size_t at = draw->count;

	while (at && draw->samples[at - 1].rank > new.rank)
		at--;
	if (at == draw->room || (at && !strcmp(draw->samples[at - 1].path, path)))
		return 0;
	new.path = strdup(path);
	if (!new.path)
		return error_memory(draw->err);
	if (draw->count == draw->room)
		free(draw->samples[--draw->count].path);
	memmove(draw->samples + at + 1, draw->samples + at, (draw->count++ - at) * sizeof(new));
	draw->samples[at] = new;
	return 0;
}

static int decode(void *context, size_t index, int thread, struct error *err)
{
	struct sample_draw *draw = context;
	struct sample *sample = &draw->batch[index];
	struct photo_facts facts;
	struct bytes bytes = { 0 };

	draw->decoders[thread] = draw->decoders[thread] ?: decoder_create(&draw->settings);
	if (!draw->decoders[thread])
		return error_memory(err);
	if (!draw->sampler->read(draw->sampler, sample->path, &bytes, err) &&
	    !digest_memory(&sample->digest, bytes.data, bytes.size))
		sample->decoded = !decoder_decode(
			draw->decoders[thread], draw->inputs + index * draw->input_size, &facts,
			(struct decodable){ .bytes = bytes_slice(&bytes) }, err);
	bytes_release(&bytes);
	return 0;
}

static bool is_of_use(const struct sample_draw *draw, const struct sample *sample)
{
	for (const struct sample *other = draw->samples; other < sample; other++)
		if (other->decoded && digest_equal(&other->digest, &sample->digest))
			return false;
	return sample->decoded;
}

static int decode_enough(struct sample_draw *draw, float *inputs, size_t *count, size_t wanted,
			 struct error *err)
{
	size_t size = draw->input_size;
	int ret = 0;

	for (size_t done = 0, batch; !ret && *count < wanted && done < draw->count; done += batch) {
		batch = MIN(wanted - *count, draw->count - done);
		draw->batch = draw->samples + done;
		draw->inputs = inputs + *count * size;
		ret = thread_pool_run(&draw->sampler->pool, batch, decode, draw, err);
		for (size_t i = 0; i < batch; i++)
			if (is_of_use(draw, &draw->batch[i]))
				memmove(inputs + (*count)++ * size, draw->inputs + i * size,
					size * sizeof(*inputs));
	}
	return ret;
}

int samples_load(float **inputs, struct word_list *paths, size_t *count, size_t wanted,
		 const struct sampler *sampler, const struct preprocess *preprocess,
		 struct error *err)
{
	struct sample_draw draw = {
		.sampler = sampler,
		.settings = sampler->limits,
		.samples = calloc(SPARE_FACTOR * wanted, sizeof(struct sample)),
		.room = SPARE_FACTOR * wanted,
		.input_size = (size_t)preprocess->width * preprocess->height * 3,
		.decoders = calloc(sampler->pool.threads, sizeof(struct decoder *)),
		.err = err,
	};
	int ret;

	draw.settings.preprocess = *preprocess;
	*count = 0;
	*inputs = calloc(wanted * draw.input_size, sizeof(**inputs));
	ret = *inputs && draw.samples && draw.decoders ? sampler->list(sampler, &draw, err) :
							 error_memory(err);
	if (!ret)
		ret = decode_enough(&draw, *inputs, count, wanted, err);
	for (size_t i = 0; i < draw.count; i++) {
		if (!ret && paths && is_of_use(&draw, &draw.samples[i]))
			ret = word_list_add_copy(paths, draw.samples[i].path, err);
		free(draw.samples[i].path);
	}
	for (int i = 0; draw.decoders && i < sampler->pool.threads; i++)
		decoder_destroy(draw.decoders[i]);
	free(draw.decoders);
	free(draw.samples);
	return ret;
}
