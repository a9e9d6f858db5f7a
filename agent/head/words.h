/* SPDX-License-Identifier: MIT */
/*
 * Heads whose classes are texts, for an image-text model: the vocabulary, or one search. A class's
 * score is about the chance that the photo shows it, so one cut-off serves every text and library.
 * Documentation/models.md has the method, and how its constants were chosen.
 */
#pragma once

#include "base/error.h"
#include "head/head.h"

/* A photo that scores less is not found by default. */
#define WORD_CUTOFF 0.4

/* What scoring needs of the model. Catalogs store this. */
struct word_scale {
	struct digest weights; /* of the model */
	float logit_scale, logit_bias;
	float blank[]; /* the features of an even grey picture */
};

static inline size_t word_scale_size(size_t width)
{
	return sizeof(struct word_scale) + width * sizeof(float);
}

/* From 0 for a name to 1 for a sentence. A vocabulary's labels all count as names. */
float word_wordiness(int token_count);

/* Turn a text's @features into its class's weights, in place. Returns the class's bias. */
float word_calibrate(float *features, size_t width, const struct word_scale *scale,
		     float wordiness);

/* Make @head, which has such weights and biases, a head of words. */
int word_head_prepare(struct head *head, float wordiness, struct error *err);

/* A class's score. @whole is the product of its weights with the photo's direction. */
float word_score(const struct head *head, size_t class, float whole, struct regions regions);

/*
 * As head_score(), for a vocabulary. A label scores 0 if it only echoes a better one of its kind,
 * as "tram" does on a photo of a bus.
 */
void words_score_labels(const struct head *head, float *scores, const float *features,
			struct regions regions);

/* How many of a photo's best @labels are sure enough to be given to it. */
size_t words_count_sure(const struct label *labels, size_t count);
