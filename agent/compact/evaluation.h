/* SPDX-License-Identifier: MIT */
/*
 * A sample of a user's photos, on which designs are tried with a model. It computes on the CPU, in
 * fp32.
 */
#pragma once

#include "image/compact_copy.h"
#include "infer/loaded_model.h"
#include "infer/sample.h"

/* Some of the sample's photos. */
struct portion {
	size_t first, count;
};

/* Means over photos, but for the time. */
struct appraisal {
	struct copy_use use; /* with no design, it is of the originals at that input */
	double bytes;
	double agreement; /* the cosine between its features and those of the model as it is */
	double top1; /* the share with the same best class, or -1 if the model has none */
	double loss; /* one less the cosine with the anchor's features */
	double seconds; /* of one core, from a photo's bytes to its features */
	struct copy_losses losses;
};

struct trial;

/*
 * Up to @wanted photos, or ERROR_FEW_SAMPLES if there are none. @loaded reads originals, and it and
 * @sampler outlive the trial. On failure too, close it.
 */
int trial_open(struct trial **trial, const struct loaded_model *loaded,
	       const struct sampler *sampler, size_t wanted, struct error *err);
void trial_close(struct trial *trial);

size_t trial_count(const struct trial *trial);

/* Of the model as it is, on all photos. */
const struct appraisal *trial_baseline(const struct trial *trial);

/* Have losses count from the originals at this input. At first that is the model's own. */
int trial_anchor(struct trial *trial, int input, struct error *err);

/*
 * Fill in @appraisal, whose use is set. It is quickest if the side and the input are as the last
 * time.
 */
int trial_run(struct trial *trial, struct appraisal *appraisal, struct portion portion,
	      struct error *err);
