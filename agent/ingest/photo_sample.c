// SPDX-License-Identifier: MIT
#include "ingest/photo_sample.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/file.h"
#include "catalog/photos.h"
#include "image/decoder.h"
#include "image/format.h"

/* Walking all of a large library would take longer than the sample is worth. */
#define WALK_LIMIT 50000
#define WALK_ENOUGH 1
/* For those that turn out to be copies, or no photos. */
#define SPARE_FACTOR 4

struct sample {
	uint64_t rank; /* by its name alone, so that it does not matter where the library lies */
	char *path;
	struct digest digest;
	bool decoded;
};

struct draw {
	struct walk walk;
	const struct sample_source *source;
	struct decode_settings settings;
	struct sample *samples; /* by rank */
	size_t count, room, walked;
	struct sample *batch; /* being decoded, into @inputs */
	float *inputs;
	size_t input_size;
	struct decoder **decoders; /* by thread */
	struct error *err;
};

static int consider(struct draw *draw, const char *path, int64_t size)
{
	const char *name = strrchr(path, '/');
	struct sample new = { XXH3_64bits_withSeed(name, strlen(name), size) };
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

static int consider_file(struct walk *walk, const struct walk_entry *entry)
{
	struct draw *draw = container_of(walk, struct draw, walk);

	if (entry->problem || entry->folder ||
	    !(entry->named || format_judge_name(entry->path) == NAME_PHOTO))
		return 0;
	return consider(draw, entry->path, entry->info.st_size) ?:
		++draw->walked == WALK_LIMIT			? WALK_ENOUGH :
								  0;
}

static int consider_photo(void *draw, const struct photo *photo)
{
	return photo_problem(photo) ? 0 : consider(draw, photo->path, photo->stamp.size);
}

static int decode(void *context, size_t index, int thread, struct error *err)
{
	struct draw *draw = context;
	struct sample *sample = &draw->batch[index];
	struct access *access = draw->source->access;
	struct photo_facts facts;
	char *data = NULL;
	size_t size;

	draw->decoders[thread] = draw->decoders[thread] ?: decoder_create(&draw->settings);
	if (!draw->decoders[thread])
		return error_memory(err);
	if (!file_load_opened(access->open(access, sample->path, NULL), sample->path,
			      draw->source->file_size_limit, &data, &size, err) &&
	    !digest_memory(&sample->digest, data, size))
		sample->decoded = !decoder_decode(
			draw->decoders[thread], draw->inputs + index * draw->input_size, &facts,
			(struct decodable){ { (uint8_t *)data, size } }, err);
	free(data);
	return 0;
}

static bool is_of_use(const struct draw *draw, const struct sample *sample)
{
	for (const struct sample *other = draw->samples; other < sample; other++)
		if (other->decoded && digest_equal(&other->digest, &sample->digest))
			return false;
	return sample->decoded;
}

static int decode_enough(struct draw *draw, float *inputs, size_t *count, size_t wanted,
			 struct error *err)
{
	size_t size = draw->input_size;
	int ret = 0;

	for (size_t done = 0, batch; !ret && *count < wanted && done < draw->count; done += batch) {
		batch = MIN(wanted - *count, draw->count - done);
		draw->batch = draw->samples + done;
		draw->inputs = inputs + *count * size;
		ret = thread_pool_run(&draw->source->pool, batch, decode, draw, err);
		for (size_t i = 0; i < batch; i++)
			if (is_of_use(draw, &draw->batch[i]))
				memmove(inputs + (*count)++ * size, draw->inputs + i * size,
					size * sizeof(*inputs));
	}
	return ret;
}

static int choose(struct draw *draw, struct error *err)
{
	const struct sample_source *source = draw->source;
	int ret = source->roots.count ? source->access->walk(source->access, &draw->walk, err) : 0;

	if (ret < 0)
		return ret;
	ret = catalog_begin_read(source->catalog, err) ?:
		photos_visit_within(source->catalog, "/", consider_photo, draw, err);
	return catalog_end(source->catalog, ret, err);
}

int samples_load(float **inputs, struct word_list *paths, size_t *count, size_t wanted,
		 const struct sample_source *source, const struct preprocess *preprocess,
		 struct error *err)
{
	struct draw draw = {
		.walk = { source->roots.words, source->roots.count, &source->filter,
			  .visit = consider_file },
		.source = source,
		.settings = source->limits,
		.samples = calloc(SPARE_FACTOR * wanted, sizeof(struct sample)),
		.room = SPARE_FACTOR * wanted,
		.input_size = (size_t)preprocess->width * preprocess->height * 3,
		.decoders = calloc(source->pool.threads, sizeof(struct decoder *)),
		.err = err,
	};
	int ret;

	draw.settings.preprocess = *preprocess;
	*count = 0;
	*inputs = calloc(wanted * draw.input_size, sizeof(**inputs));
	ret = *inputs && draw.samples && draw.decoders ? choose(&draw, err) : error_memory(err);
	ret = ret ?: decode_enough(&draw, *inputs, count, wanted, err);
	for (size_t i = 0; i < draw.count; i++) {
		if (!ret && paths && is_of_use(&draw, &draw.samples[i]))
			ret = word_list_add_copy(paths, draw.samples[i].path, err);
		free(draw.samples[i].path);
	}
	for (int i = 0; draw.decoders && i < source->pool.threads; i++)
		decoder_destroy(draw.decoders[i]);
	free(draw.decoders);
	free(draw.samples);
	return ret;
}
