// SPDX-License-Identifier: MIT
#include "compact/evaluate_copies.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "kernels/cpu/vector.h"

/* Enough of a picture to know that it decodes. */
#define PROBE_SIDE 8

struct tested_photo {
	struct picture picture; /* to be copied, if it has pixels */
	float *exact, *reference, *features; /* each of length 1 */
	uint32_t exact_class, class;
	double bytes, seconds;
	struct copy_losses losses;
};

struct design_tester {
	const struct loaded_model *loaded;
	const struct sampler *sampler;
	struct word_list paths;
	struct tested_photo *photos;
	float *features;
	struct design_result baseline;

	/* For the last input and side. */
	struct graph graph;
	struct preprocess preprocess;
	struct encoder encoder;
	struct encoder_runner *runners; /* by thread; NULL while there is no graph */
	int side;

	const struct copy_design *design; /* these two are of one run */
	struct photo_range range;
};

static void drop_network(struct design_tester *tester)
{
	encoder_runners_destroy(tester->runners, tester->sampler->pool.threads);
	tester->runners = NULL;
	encoder_release(&tester->encoder);
	graph_release(&tester->graph);
}

static void drop_pictures(struct design_tester *tester)
{
	for (size_t i = 0; tester->photos && i < tester->paths.count; i++) {
		free(tester->photos[i].picture.pixels);
		tester->photos[i].picture.pixels = NULL;
	}
}

static int prepare(struct design_tester *tester, const struct copy_use *use, struct error *err)
{
	int ret;

	if (use->design.side && use->design.side != tester->side) {
		drop_pictures(tester);
		tester->side = use->design.side;
	}
	if (tester->runners && tester->preprocess.width == use->input)
		return 0;
	drop_network(tester);
	ret = model_shrink(&tester->graph, &tester->preprocess, tester->loaded->model, use->input,
			   err);
	if (ret)
		return ret;
	tester->encoder = image_encoder(tester->loaded->model, graph_backbone(&tester->graph).end);
	tester->encoder.graph = &tester->graph;
	tester->encoder.preprocess = &tester->preprocess;
	tester->runners = encoder_runners_create(&tester->encoder, &tester->sampler->limits,
						 tester->sampler->pool.threads);
	return tester->runners ? 0 : error_memory(err);
}

static int make_copy(const struct design_tester *tester, struct decoder *decoder, size_t index,
		     struct bytes *copy, struct error *err)
{
	struct tested_photo *tested = &tester->photos[index];
	struct bytes photo = { 0 };
	int ret = 0;

	if (!tested->picture.pixels) {
		ret = tester->sampler->read(tester->sampler, tester->paths.words[index], &photo,
					    err);
		if (!ret)
			ret = decoder_frame(decoder, &tested->picture, tester->design,
					    bytes_slice(&photo), err);
	}
	bytes_release(&photo);
	if (ret)
		return ret;
	return copy_encode(copy, &tested->picture, tester->design, &tested->losses, err);
}

static int keep_features(const struct design_tester *tester, struct tested_photo *tested,
			 const float *features, struct error *err)
{
	size_t count = model_feature_count(tester->loaded->model);
	float length = sqrtf(cpu_dot(features, features, count));
	struct label best = { 0 };
	int ret = loaded_model_classify(tester->loaded, &best, 1, features, err);

	if (!isfinite(length))
		return error_set(err, -ERANGE,
				 "%s gives features that are not finite: its weights are damaged",
				 tester->loaded->model->name);
	tested->class = best.index;
	for (size_t i = 0; i < count; i++)
		tested->features[i] = length ? features[i] / length : 1 / sqrtf((float)count);
	return MIN(ret, 0);
}

static int try_photo(void *context, size_t place, int thread, struct error *err)
{
	struct design_tester *tester = context;
	size_t index = tester->range.first + place;
	struct tested_photo *tested = &tester->photos[index];
	struct encoder_runner *runner = &tester->runners[thread];
	bool copied = tester->design->side;
	struct bytes bytes = { 0 };
	double start;
	int ret = encoder_runner_prepare(runner, INPUT_IMAGE, err);

	/* A runner's first photo is slow, and must not be timed. */
	if (!ret && !runner->runner)
		ret = encoder_compute(runner, NULL, err);
	if (!ret)
		ret = copied ? make_copy(tester, runner->decoder, index, &bytes, err) :
			       tester->sampler->read(tester->sampler, tester->paths.words[index],
						     &bytes, err);
	start = clock_read(CLOCK_THREAD_CPUTIME_ID);
	if (!ret)
		ret = encoder_load_photo(
			runner, &(struct photo_facts){ 0 },
			(struct decodable){ .bytes = bytes_slice(&bytes), .is_copy = copied }, err);
	if (!ret)
		ret = encoder_compute(runner, NULL, err);
	tested->seconds = clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
	tested->bytes = (double)bytes.size;
	bytes_release(&bytes);
	if (ret)
		return ret;
	return keep_features(tester, tested, runner->output, err);
}

/* The lower quartile, since whatever else the machine does only ever adds. */
static double typical_seconds(const struct tested_photo *photos, size_t count)
{
	double quartile = INFINITY;

	for (size_t i = 0; i < count; i++) {
		size_t no_slower = 0;

		for (size_t j = 0; j < count; j++)
			no_slower += photos[j].seconds <= photos[i].seconds;
		if (4 * no_slower >= count)
			quartile = fmin(quartile, photos[i].seconds);
	}
	return quartile;
}

static void sum_up(const struct design_tester *tester, struct design_result *result,
		   struct photo_range range)
{
	const struct tested_photo *photos = tester->photos + range.first;
	size_t width = model_feature_count(tester->loaded->model), same = 0;
	double share = 1 / (double)range.count;

	*result = (struct design_result){ .use = result->use,
					  .seconds = typical_seconds(photos, range.count) };
	for (const struct tested_photo *tested = photos; tested < photos + range.count; tested++) {
		result->bytes += share * tested->bytes;
		result->agreement += share * cpu_dot(tested->features, tested->exact, width);
		result->loss += share * (1 - cpu_dot(tested->features, tested->reference, width));
		same += tested->class == tested->exact_class;
		for (int table = 0; table < TABLE_COUNT; table++)
			for (int i = 0; i < FREQUENCY_COUNT; i++)
				result->losses.errors[table][i] +=
					share * tested->losses.errors[table][i];
	}
	result->agreement = fmin(result->agreement, 1);
	result->top1 = tester->loaded->head.class_count ? (double)same / (double)range.count : -1;
}

int tester_run(struct design_tester *tester, struct design_result *result, struct photo_range range,
	       struct error *err)
{
	int ret;

	tester->design = &result->use.design;
	tester->range = range;
	ret = prepare(tester, &result->use, err);
	if (!ret)
		ret = thread_pool_run(&tester->sampler->pool, range.count, try_photo, tester, err);
	if (!ret)
		sum_up(tester, result, range);
	return ret;
}

int tester_set_reference(struct design_tester *tester, int input, struct error *err)
{
	size_t size = model_feature_count(tester->loaded->model) * sizeof(float);
	int ret = tester_run(tester, &(struct design_result){ .use.input = input },
			     (struct photo_range){ .count = tester->paths.count }, err);

	for (size_t i = 0; i < tester->paths.count; i++)
		memcpy(tester->photos[i].reference, tester->photos[i].features, size);
	return ret;
}

static int draw(struct design_tester *tester, size_t wanted, struct error *err)
{
	struct preprocess tiny = { .width = PROBE_SIDE,
				   .height = PROBE_SIDE,
				   .resize_width = PROBE_SIDE,
				   .resize_height = PROBE_SIDE,
				   .fit = FIT_CROP,
				   .deviation = { 1, 1, 1 } };
	size_t width = model_feature_count(tester->loaded->model), count;
	float *inputs;
	int ret =
		samples_load(&inputs, &tester->paths, &count, wanted, tester->sampler, &tiny, err);

	free(inputs);
	if (ret)
		return ret;
	if (!count)
		return error_set(err, ERROR_FEW_SAMPLES,
				 "compact copies are tried on your photos, and there are none "
				 "that can be read");
	tester->photos = calloc(count, sizeof(*tester->photos));
	tester->features = calloc(3 * count * width, sizeof(float));
	if (!tester->photos || !tester->features)
		return error_memory(err);
	for (size_t i = 0; i < count; i++) {
		tester->photos[i].exact = tester->features + 3 * i * width;
		tester->photos[i].reference = tester->photos[i].exact + width;
		tester->photos[i].features = tester->photos[i].reference + width;
	}
	return 0;
}

int tester_open(struct design_tester **opened, const struct loaded_model *loaded,
		const struct sampler *sampler, size_t wanted, struct error *err)
{
	struct design_tester *tester = calloc(1, sizeof(*tester));
	int ret;

	*opened = tester;
	if (!tester)
		return error_memory(err);
	tester->loaded = loaded;
	tester->sampler = sampler;
	tester->baseline.use.input = loaded->model->config.preprocess.width;
	ret = draw(tester, wanted, err);
	if (!ret)
		ret = tester_set_reference(tester, tester->baseline.use.input, err);
	if (ret)
		return ret;
	for (struct tested_photo *tested = tester->photos;
	     tested < tester->photos + tester->paths.count; tested++) {
		memcpy(tested->exact, tested->reference,
		       model_feature_count(loaded->model) * sizeof(float));
		tested->exact_class = tested->class;
	}
	sum_up(tester, &tester->baseline, (struct photo_range){ .count = tester->paths.count });
	tester->baseline.agreement = 1;
	return 0;
}

void tester_close(struct design_tester *tester)
{
	if (!tester)
		return;
	drop_network(tester);
	drop_pictures(tester);
	word_list_release(&tester->paths);
	free(tester->photos);
	free(tester->features);
	free(tester);
}

size_t tester_count(const struct design_tester *tester)
{
	return tester->paths.count;
}

const struct design_result *tester_baseline(const struct design_tester *tester)
{
	return &tester->baseline;
}
