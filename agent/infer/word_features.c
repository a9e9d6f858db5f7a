// SPDX-License-Identifier: MIT
#include "infer/word_features.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"
#include "model/machine_cache.h"

/* A name whose features are not in the cache. */
struct missing_word {
	const char *name;
	struct digest key;
	float *features;
};

struct word_job {
	const struct model *model;
	struct encoder encoder;
	struct encoder_runner *runners; /* by thread */
	struct missing_word *missing;
	size_t missing_count;
	atomic_size_t done;
	word_progress *progress;
};

/* Of what @model computes from the @size bytes at @input. */
static int make_key(struct digest *key, const struct model *model, const void *input, size_t size,
		    struct error *err)
{
	struct digest parts[2] = { model->origin };

	if (digest_memory(&parts[1], input, size) || digest_memory(key, parts, sizeof(parts)))
		return error_memory(err);
	return 0;
}

static int look_up(struct word_job *job, const char *name, float *features, struct error *err)
{
	const struct model *model = job->model;
	int ids[TEXT_LENGTH_LIMIT];
	struct missing_word *word;
	struct digest key;
	int ret = encoder_tokenize(&job->encoder, ids, name, err);

	if (ret == ERROR_BAD_TEXT)
		return error_wrap(err, ret, "the label '%.80s'", name);
	if (ret < 0)
		return ret;
	ret = make_key(&key, model, ids, text_tower_length(&model->text) * sizeof(*ids), err);
	if (ret || machine_cache_load(&key, features, model_feature_count(model) * sizeof(float)))
		return ret;
	word = array_append(job->missing, job->missing_count);
	if (!word)
		return error_memory(err);
	*word = (struct missing_word){ .name = name, .key = key, .features = features };
	return 0;
}

static int compute_word(void *context, size_t index, int thread, struct error *err)
{
	struct word_job *job = context;
	const struct missing_word *word = &job->missing[index];
	size_t size = model_feature_count(job->model) * sizeof(float), done;
	struct encoder_runner *runner = &job->runners[thread];
	int ids[TEXT_LENGTH_LIMIT];
	int ret = encoder_tokenize(&job->encoder, ids, word->name, err);

	if (ret < 0)
		return ret;
	ret = encoder_load_tokens(runner, ids, err);
	if (ret)
		return ret;
	ret = encoder_compute(runner, NULL, err);
	if (ret)
		return ret;
	memcpy(word->features, runner->output, size);
	machine_cache_store(&word->key, word->features, size);
	done = job->done++;
	if (job->progress && !thread)
		job->progress(done, job->missing_count);
	return 0;
}

int word_features_get(float *features, const struct model *model,
		      const struct word_request *request, struct error *err)
{
	const struct thread_pool *pool = request->pool;
	word_progress *progress = request->progress;
	struct word_job job = { .model = model,
				.encoder = text_encoder(model),
				.progress = progress };
	int ret = 0;

	for (size_t i = 0; !ret && i < request->count; i++) {
		ret = look_up(&job, request->classes[i].name,
			      features + i * model_feature_count(model), err);
		if (ret == ERROR_BAD_TEXT && request->skips_unreadable)
			ret = 0;
	}
	if (ret || !job.missing_count)
		goto out;
	log_note("computing the vectors of %s label%s, which this machine then keeps",
		 text_number(job.missing_count), text_plural(job.missing_count));
	job.runners = encoder_runners_create(&job.encoder, NULL, pool->threads);
	if (job.runners)
		ret = thread_pool_run(pool, job.missing_count, compute_word, &job, err);
	else
		ret = error_memory(err);
	if (progress)
		progress(job.missing_count, job.missing_count);
out:
	encoder_runners_destroy(job.runners, pool->threads);
	encoder_release(&job.encoder);
	free(job.missing);
	return ret;
}

int word_scale_get(struct word_scale *scale, const struct model *model, struct error *err)
{
	static const struct decode_settings no_limits; /* nothing is decoded */
	struct encoder encoder = image_encoder(model, graph_backbone(&model->graph).end);
	struct encoder_runner runner = { .encoder = &encoder, .limits = &no_limits };
	size_t size = model_feature_count(model) * sizeof(float);
	struct digest key;
	int ret;

	scale->weights = model->weights_digest;
	scale->logit_scale = model->text.logit_scale;
	scale->logit_bias = model->text.logit_bias;
	ret = make_key(&key, model, "blank", strlen("blank"), err);
	if (ret || machine_cache_load(&key, scale->blank, size))
		return ret;

	/* A new runner's input is all zeros, which is the model's mean colour. */
	ret = encoder_runner_prepare(&runner, INPUT_IMAGE, err);
	if (!ret)
		ret = encoder_compute(&runner, NULL, err);
	if (!ret) {
		memcpy(scale->blank, runner.output, size);
		machine_cache_store(&key, scale->blank, size);
	}
	encoder_runner_release(&runner);
	encoder_release(&encoder);
	return ret;
}
