/* SPDX-License-Identifier: MIT */
/*
 * A model that is ready to run: its encoders, its own head, and where it computes. Any threads may
 * share one. See infer/extractor.h for running it on photos.
 */
#pragma once

#include "engine/int8/calibration.h"
#include "head/head.h"
#include "infer/device.h"
#include "infer/encoder.h"

enum copies_choice {
	COPIES_AUTO, /* as the catalog has this model; a new one reads them if they suit it */
	COPIES_ALWAYS,
	COPIES_NEVER,
};

#define COPIES_CHOICES "auto|always|never"

enum encoder_name {
	ENCODER_IMAGE,
	ENCODER_TEXT,
	ENCODER_COUNT
};

struct frozen_prefix;

struct loaded_model {
	const struct model *model;
	struct encoder encoders[ENCODER_COUNT];
	struct head head; /* the model's own classifier; it may have no classes */

	bool int8;
	struct int8_calibration calibration; /* these two are empty until it is given one */
	struct bytes packed_calibration;

	struct device *device; /* these two are set by loaded_model_use_device() */
	struct gpu_engine *gpu_engine; /* the image encoder and the head together */

	/* The last that was closed, for the next user. */
	struct frozen_prefix *_Atomic spare_prefix;
};

/*
 * @model must outlive it. In int8, it cannot run until it has a calibration. On failure too,
 * release it.
 */
int loaded_model_init(struct loaded_model *loaded, const struct model *model, bool int8,
		      struct error *err);
void loaded_model_release(struct loaded_model *loaded);

/* In place of any that it has, before it first runs. If @packed is empty, it then has none. */
int loaded_model_set_calibration(struct loaded_model *loaded, struct slice packed,
				 struct error *err);

/* Compute on @device, which must outlive it. The default is the CPU. */
int loaded_model_use_device(struct loaded_model *loaded, struct device *device, struct error *err);

/* NULL on the CPU, also once the GPU has failed. */
static inline const struct gpu *loaded_model_gpu(const struct loaded_model *loaded)
{
	return loaded->gpu_engine ? device_gpu(loaded->device) : NULL;
}

/* How many photos it would like to be given at once. */
static inline size_t loaded_model_batch(const struct loaded_model *loaded)
{
	return loaded_model_gpu(loaded) ? gpu_engine_batch(loaded->gpu_engine) : 1;
}

/* The halves that a photo's regions take; 0 if the model has none. */
static inline size_t loaded_model_regions_size(const struct loaded_model *loaded)
{
	return regions_size(loaded->model->graph.region_count, model_feature_count(loaded->model));
}

/* Say what runs the model, and why. */
void loaded_model_announce(const struct loaded_model *loaded, int threads);

/* The best @wanted labels of its own head for @features. Returns how many there are. */
int loaded_model_classify(const struct loaded_model *loaded, struct label *labels, size_t wanted,
			  const float *features, struct error *err);

/* The best @kept labels of any head. They come from features as stored, so they never vary. */
int predict_labels(struct prediction *prediction, const struct head *head, size_t kept,
		   const half *stored, struct regions regions, struct error *err);
