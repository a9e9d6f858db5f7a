// SPDX-License-Identifier: MIT
#include "head/words.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/vector.h"

#define NAME_TOKENS 3
#define SENTENCE_TOKENS 8

/* A name may be of something small, where a sentence describes the whole photo. */
#define NAME_REGION_SHARE 0.5f
#define SENTENCE_REGION_SHARE 0.25f

/* A text that suits a blank picture, as vague and meaningless ones do, suits every photo a little. */
#define BLANK_SHARE 0.3f

/* The logit at which the chance is even, and how fast it rises. A sentence that fits scores higher. */
#define NAME_MIDPOINT (-3.4f)
#define SENTENCE_MIDPOINT (-1.4f)
#define SLOPE 0.7f

/* Of a thousand labels many come near by chance, so any but a photo's best must score this. */
#define LABEL_CUTOFF 0.7f

static float between(float of_name, float of_sentence, float wordiness)
{
	return of_name + wordiness * (of_sentence - of_name);
}

float word_wordiness(int token_count)
{
	float share = (float)(token_count - NAME_TOKENS) / (SENTENCE_TOKENS - NAME_TOKENS);

	return fminf(fmaxf(share, 0), 1);
}

float word_calibrate(float *features, size_t width, const struct word_scale *scale, float wordiness)
{
	float gain = scale->logit_scale / cpu_length(features, width);
	float blank =
		gain * cpu_dot(features, scale->blank, width) / cpu_length(scale->blank, width) +
		scale->logit_bias;

	for (size_t i = 0; i < width; i++)
		features[i] *= SLOPE * gain;
	return SLOPE *
		(scale->logit_bias - BLANK_SHARE * blank -
		 between(NAME_MIDPOINT, SENTENCE_MIDPOINT, wordiness));
}

int word_head_prepare(struct head *head, float wordiness, struct error *err)
{
	size_t width = head->feature_count;
	float *rotated;

	head->probes = calloc(head->class_count, sizeof(*head->probes) + width * sizeof(float));
	if (!head->probes)
		return error_memory(err);
	rotated = (float *)(head->probes + head->class_count);
	for (size_t i = 0; i < head->class_count; i++) {
		head->probes[i].rotated = rotated + i * width;
		region_probe_set(&head->probes[i], head->weights + i * width, width);
	}
	head->independent = true;
	head->region_share = between(NAME_REGION_SHARE, SENTENCE_REGION_SHARE, wordiness);
	return 0;
}

float word_score(const struct head *head, size_t class, float whole, struct regions regions)
{
	float best =
		regions_best_product(regions, &head->probes[class], head->feature_count, whole);

	return 1 / (1 + expf(-(whole + head->region_share * (best - whole) + head->bias[class])));
}

size_t words_count_sure(const struct label *labels, size_t count)
{
	size_t sure = 0;

	while (sure < count && labels[sure].score >= (sure ? LABEL_CUTOFF : (float)WORD_CUTOFF))
		sure++;
	return sure;
}
