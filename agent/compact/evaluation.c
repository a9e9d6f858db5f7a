// SPDX-License-Identifier: MIT
#include "compact/evaluation.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "kernels/cpu/vector.h"

/* Enough of a picture to know that it decodes. */
#define GLIMPSE_SIDE 8

struct subject {
	struct picture picture; /* to be copied, if it has pixels */
	float *exact, *anchor, *features; /* each of length 1 */
	uint32_t exact_class, class;
	double bytes, seconds;
	struct copy_losses losses;
};

struct trial {
	const struct loaded_model *loaded;
	const struct sampler *sampler;
	struct word_list paths;
	struct subject *subjects;
	float *features;
	struct appraisal baseline;

	/* For the last input and side. */
	struct graph graph;
	struct preprocess preprocess;
	struct encoder encoder;
	struct encoder_runner *runners; /* by thread; NULL while there is no graph */
	int side;

	const struct copy_design *design; /* these two are of one run */
	struct portion portion;
};

static double core_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void drop_network(struct trial *trial)
{
	encoder_runners_destroy(trial->runners, trial->sampler->pool.threads);
	trial->runners = NULL;
	encoder_release(&trial->encoder);
	graph_release(&trial->graph);
}

static void drop_pictures(struct trial *trial)
{
	for (size_t i = 0; trial->subjects && i < trial->paths.count; i++) {
		free(trial->subjects[i].picture.pixels);
		trial->subjects[i].picture.pixels = NULL;
	}
}

static int prepare(struct trial *trial, const struct copy_use *use, struct error *err)
{
	int ret;

	if (use->design.side && use->design.side != trial->side) {
		drop_pictures(trial);
		trial->side = use->design.side;
	}
	if (trial->runners && trial->preprocess.width == use->input)
		return 0;
	drop_network(trial);
	ret = model_shrink(&trial->graph, &trial->preprocess, trial->loaded->model, use->input,
			   err);
	if (ret)
		return ret;
	trial->encoder = image_encoder(trial->loaded->model, graph_backbone(&trial->graph).end);
	trial->encoder.graph = &trial->graph;
	trial->encoder.preprocess = &trial->preprocess;
	trial->runners = encoder_runners_create(&trial->encoder, &trial->sampler->limits,
						trial->sampler->pool.threads);
	return trial->runners ? 0 : error_memory(err);
}

static int make_copy(const struct trial *trial, struct decoder *decoder, size_t index,
		     struct bytes *copy, struct error *err)
{
	struct subject *subject = &trial->subjects[index];
	struct bytes photo = { 0 };
	int ret = 0;

	if (!subject->picture.pixels) {
		ret = trial->sampler->read(trial->sampler, trial->paths.words[index], &photo, err);
		if (!ret)
			ret = decoder_frame(decoder, &subject->picture, trial->design,
					    bytes_slice(&photo), err);
	}
	bytes_release(&photo);
	if (ret)
		return ret;
	return copy_encode(copy, &subject->picture, trial->design, &subject->losses, err);
}

static int keep_features(const struct trial *trial, struct subject *subject, const float *features,
			 struct error *err)
{
	size_t count = model_feature_count(trial->loaded->model);
	float length = sqrtf(cpu_dot(features, features, count));
	struct label best = { 0 };
	int ret = loaded_model_classify(trial->loaded, &best, 1, features, err);

	if (!isfinite(length))
		return error_set(err, -ERANGE,
				 "%s gives features that are not finite: its weights are damaged",
				 trial->loaded->model->name);
	subject->class = best.index;
	for (size_t i = 0; i < count; i++)
		subject->features[i] = length ? features[i] / length : 1 / sqrtf((float)count);
	return MIN(ret, 0);
}

static int try_photo(void *context, size_t place, int thread, struct error *err)
{
	struct trial *trial = context;
	size_t index = trial->portion.first + place;
	struct subject *subject = &trial->subjects[index];
	struct encoder_runner *runner = &trial->runners[thread];
	bool copied = trial->design->side;
	struct bytes bytes = { 0 };
	double start;
	int ret = encoder_runner_prepare(runner, INPUT_IMAGE, err);

	/* A runner's first photo is slow, and must not be timed. */
	if (!ret && !runner->runner)
		ret = encoder_compute(runner, NULL, err);
	if (!ret)
		ret = copied ? make_copy(trial, runner->decoder, index, &bytes, err) :
			       trial->sampler->read(trial->sampler, trial->paths.words[index],
						    &bytes, err);
	start = core_seconds();
	if (!ret)
		ret = encoder_load_photo(
			runner, &(struct photo_facts){ 0 },
			(struct decodable){ .bytes = bytes_slice(&bytes), .is_copy = copied }, err);
	if (!ret)
		ret = encoder_compute(runner, NULL, err);
	subject->seconds = core_seconds() - start;
	subject->bytes = (double)bytes.size;
	bytes_release(&bytes);
	if (ret)
		return ret;
	return keep_features(trial, subject, runner->output, err);
}

/* The lower quartile, since whatever else the machine does only ever adds. */
static double typical_seconds(const struct subject *subjects, size_t count)
{
	double quartile = INFINITY;

	for (size_t i = 0; i < count; i++) {
		size_t no_slower = 0;

		for (size_t j = 0; j < count; j++)
			no_slower += subjects[j].seconds <= subjects[i].seconds;
		if (4 * no_slower >= count)
			quartile = fmin(quartile, subjects[i].seconds);
	}
	return quartile;
}

static void sum_up(const struct trial *trial, struct appraisal *appraisal, struct portion portion)
{
	const struct subject *subjects = trial->subjects + portion.first;
	size_t width = model_feature_count(trial->loaded->model), same = 0;
	double share = 1 / (double)portion.count;

	*appraisal = (struct appraisal){ .use = appraisal->use,
					 .seconds = typical_seconds(subjects, portion.count) };
	for (const struct subject *subject = subjects; subject < subjects + portion.count;
	     subject++) {
		appraisal->bytes += share * subject->bytes;
		appraisal->agreement += share * cpu_dot(subject->features, subject->exact, width);
		appraisal->loss += share * (1 - cpu_dot(subject->features, subject->anchor, width));
		same += subject->class == subject->exact_class;
		for (int table = 0; table < TABLE_COUNT; table++)
			for (int i = 0; i < FREQUENCY_COUNT; i++)
				appraisal->losses.errors[table][i] +=
					share * subject->losses.errors[table][i];
	}
	appraisal->agreement = fmin(appraisal->agreement, 1);
	appraisal->top1 =
		trial->loaded->head.class_count ? (double)same / (double)portion.count : -1;
}

int trial_run(struct trial *trial, struct appraisal *appraisal, struct portion portion,
	      struct error *err)
{
	int ret;

	trial->design = &appraisal->use.design;
	trial->portion = portion;
	ret = prepare(trial, &appraisal->use, err);
	if (!ret)
		ret = thread_pool_run(&trial->sampler->pool, portion.count, try_photo, trial, err);
	if (!ret)
		sum_up(trial, appraisal, portion);
	return ret;
}

int trial_anchor(struct trial *trial, int input, struct error *err)
{
	size_t size = model_feature_count(trial->loaded->model) * sizeof(float);
	int ret = trial_run(trial, &(struct appraisal){ .use.input = input },
			    (struct portion){ .first = 0, .count = trial->paths.count }, err);

	for (size_t i = 0; i < trial->paths.count; i++)
		memcpy(trial->subjects[i].anchor, trial->subjects[i].features, size);
	return ret;
}

static int draw(struct trial *trial, size_t wanted, struct error *err)
{
	struct preprocess glimpse = { .width = GLIMPSE_SIDE,
				      .height = GLIMPSE_SIDE,
				      .resize_width = GLIMPSE_SIDE,
				      .resize_height = GLIMPSE_SIDE,
				      .fit = FIT_CROP,
				      .deviation = { 1, 1, 1 } };
	size_t width = model_feature_count(trial->loaded->model), count;
	float *inputs;
	int ret =
		samples_load(&inputs, &trial->paths, &count, wanted, trial->sampler, &glimpse, err);

	free(inputs);
	if (ret)
		return ret;
	if (!count)
		return error_set(err, ERROR_FEW_SAMPLES,
				 "compact copies are tried on your photos, and there are none "
				 "that can be read");
	trial->subjects = calloc(count, sizeof(*trial->subjects));
	trial->features = calloc(3 * count * width, sizeof(float));
	if (!trial->subjects || !trial->features)
		return error_memory(err);
	for (size_t i = 0; i < count; i++) {
		trial->subjects[i].exact = trial->features + 3 * i * width;
		trial->subjects[i].anchor = trial->subjects[i].exact + width;
		trial->subjects[i].features = trial->subjects[i].anchor + width;
	}
	return 0;
}

int trial_open(struct trial **result, const struct loaded_model *loaded,
	       const struct sampler *sampler, size_t wanted, struct error *err)
{
	struct trial *trial = calloc(1, sizeof(*trial));
	int ret;

	*result = trial;
	if (!trial)
		return error_memory(err);
	trial->loaded = loaded;
	trial->sampler = sampler;
	trial->baseline.use.input = loaded->model->config.preprocess.width;
	ret = draw(trial, wanted, err);
	if (!ret)
		ret = trial_anchor(trial, trial->baseline.use.input, err);
	if (ret)
		return ret;
	for (struct subject *subject = trial->subjects;
	     subject < trial->subjects + trial->paths.count; subject++) {
		memcpy(subject->exact, subject->anchor,
		       model_feature_count(loaded->model) * sizeof(float));
		subject->exact_class = subject->class;
	}
	sum_up(trial, &trial->baseline,
	       (struct portion){ .first = 0, .count = trial->paths.count });
	trial->baseline.agreement = 1;
	return 0;
}

void trial_close(struct trial *trial)
{
	if (!trial)
		return;
	drop_network(trial);
	drop_pictures(trial);
	word_list_release(&trial->paths);
	free(trial->subjects);
	free(trial->features);
	free(trial);
}

size_t trial_count(const struct trial *trial)
{
	return trial->paths.count;
}

const struct appraisal *trial_baseline(const struct trial *trial)
{
	return &trial->baseline;
}
