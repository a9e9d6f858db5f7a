/* SPDX-License-Identifier: MIT */
/* Tries designs with a model on a sample of a user's photos: on the CPU, in fp32. */
#pragma once

#include "image/compact_copy.h"
#include "infer/loaded_model.h"
#include "infer/sample.h"

/* Some of the sample's photos. */
struct photo_range {
	size_t first, count;
};

/* Each figure is the mean over the photos, except the time, which is the lower quartile. */
struct design_result {
	struct copy_use use; /* with no design, it is of the originals at that input */
	double bytes;
	double agreement; /* the cosine between its features and those of the model as it is */
	double top1; /* the share with the same best class, or -1 if the model has none */
	double loss; /* one less the cosine with the reference's features */
	double seconds; /* of one core, from a photo's bytes to its features */
	struct copy_losses losses;
};

struct design_tester;

/*
 * Up to @wanted photos, or ERROR_FEW_SAMPLES if there are none. @loaded reads originals, and it and
 * @sampler outlive the tester. On failure too, close it.
 */
int tester_open(struct design_tester **tester, const struct loaded_model *loaded,
		const struct sampler *sampler, size_t wanted, struct error *err);
void tester_close(struct design_tester *tester);

size_t tester_count(const struct design_tester *tester);

/* Of the model as it is, on all photos. */
const struct design_result *tester_baseline(const struct design_tester *tester);

/* Measure losses against the originals at this @input. At first that is the model's own. */
int tester_set_reference(struct design_tester *tester, int input, struct error *err);

/* Fill in @result, whose use is set. It is quickest with the last run's side and input. */
int tester_run(struct design_tester *tester, struct design_result *result, struct photo_range range,
	       struct error *err);
