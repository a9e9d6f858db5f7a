// SPDX-License-Identifier: MIT
#include "infer/int8_calibration.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "engine/calibrate/calibrate.h"

#define SAMPLES 128

static int measure_top1(float *share, const struct loaded_model *loaded,
			const struct int8_sample *sample, struct error *err)
{
	size_t width = model_feature_count(loaded->model), same = 0;

	*share = -1;
	for (size_t i = 0; i < sample->compared; i++) {
		struct label exact, quantised;
		int ret = loaded_model_classify(loaded, &exact, 1, sample->exact + i * width, err);

		if (ret > 0)
			ret = loaded_model_classify(loaded, &quantised, 1,
						    sample->quantised + i * width, err);
		if (ret <= 0)
			return ret;
		same += exact.index == quantised.index;
	}
	*share = (float)same / (float)sample->compared;
	return 0;
}

static void report(const struct int8_agreement *agreement, size_t photos)
{
	char classes[64] = "";

	if (agreement->top1 >= 0)
		snprintf(classes, sizeof(classes), ", and %.1f%% have the same best class",
			 100.0 * agreement->top1);
	log_note("int8 runs %u of %u layers. Beside fp32, the features of %u %sphoto%s have a mean "
		 "cosine of %.4f%s",
		 agreement->int8_filters, agreement->filters, agreement->compared,
		 photos < INT8_ENOUGH_PHOTOS ? "" : "other ", text_plural(agreement->compared),
		 agreement->cosine, classes);
	if (photos < INT8_ENOUGH_PHOTOS)
		log_warning("so few photos may not stand for others: when the catalog has more, "
			    "run 'ndpipe model use --precision int8 --recalibrate'");
}

static int calibrate(struct bytes *packed, const struct loaded_model *loaded, const float *inputs,
		     size_t count, const struct thread_pool *pool, struct error *err)
{
	size_t split = count < INT8_ENOUGH_PHOTOS ? 0 : count / 2,
	       width = model_feature_count(loaded->model);
	struct int8_sample sample = { .inputs = inputs,
				      .observed = split ?: count,
				      .first_compared = split,
				      .compared = count - split,
				      .exact = calloc(2 * count * width, sizeof(float)) };
	struct int8_calibration calibration;
	int ret;

	if (!sample.exact)
		return error_memory(err);
	sample.quantised = sample.exact + count * width;
	log_note("calibrating %s for int8 on %zu photo%s", loaded->model->name, sample.observed,
		 text_plural(sample.observed));
	ret = int8_calibrate(&calibration, &loaded->model->graph, &sample, pool, err);
	if (!ret)
		ret = measure_top1(&calibration.agreement.top1, loaded, &sample, err);
	if (!ret) {
		int8_calibration_pack(packed, &calibration);
		ret = packed->failed ? error_memory(err) : 0;
		report(&calibration.agreement, count);
	}
	int8_calibration_release(&calibration);
	free(sample.exact);
	return ret;
}

int int8_calibration_make(struct bytes *packed, const struct loaded_model *loaded,
			  const struct sampler *sampler, size_t fewest, struct error *err)
{
	float *inputs;
	size_t count;
	int ret;

	ret = samples_load(&inputs, NULL, &count, SAMPLES, sampler,
			   &loaded->model->config.preprocess, err);
	if (!ret && !count)
		ret = error_set(
			err, ERROR_FEW_SAMPLES,
			"int8 is calibrated on your photos, and there are none that can be read");
	if (!ret && count < fewest)
		ret = error_set(err, ERROR_FEW_SAMPLES,
				"int8 is calibrated on your photos, and there are fewer than %zu",
				fewest);
	if (!ret)
		ret = calibrate(packed, loaded, inputs, count, &sampler->pool, err);
	free(inputs);
	return ret;
}

json_t *int8_agreement_describe(const struct int8_agreement *agreement)
{
	return json_pack("{sI sI sI sI sf so}", "photos", (json_int_t)agreement->observed,
			 "compared", (json_int_t)agreement->compared, "layers",
			 (json_int_t)agreement->filters, "int8_layers",
			 (json_int_t)agreement->int8_filters, "cosine", (double)agreement->cosine,
			 "top1", agreement->top1 < 0 ? json_null() : json_real(agreement->top1));
}
