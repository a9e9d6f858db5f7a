// SPDX-License-Identifier: MIT
#include "head/words.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/vector.h"

#define NAME_TOKENS 3
#define SENTENCE_TOKENS 8

/* A name may be of something small, where a sentence describes the whole photo. */
#define NAME_REGION_SHARE 0.5f
#define SENTENCE_REGION_SHARE 0.25f

/*
 * A text that suits a blank picture, as vague and meaningless ones do, suits every photo a little.
 */
#define BLANK_SHARE 0.3f

/*
 * The logit at which the chance is even, and how fast it rises. A sentence that fits scores higher.
 */
#define NAME_MIDPOINT (-3.4f)
#define SENTENCE_MIDPOINT (-1.4f)
#define SLOPE 0.7f

/* Of a thousand labels many come near by chance, so any but a photo's best must score this. */
#define LABEL_CUTOFF 0.8f

/* By how much a label must beat a better one of its kind, as a logit, in its own best region. */
#define OWN_REGION_LEAD 2.0f

/*
 * Regions are scored for this many labels, those that suit the whole photo best. Few others are
 * sure.
 */
#define LABEL_SHORTLIST 160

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

/* Of the best of @regions, or of the whole photo if there are none. */
static float region_logit(const struct head *head, size_t class, const float *features,
			  struct regions regions)
{
	size_t width = head->feature_count;
	float whole = cpu_dot(head->weights + class * width, features, width) /
		cpu_length(features, width);

	return regions_best_product(regions, &head->probes[class], width, whole) +
		head->bias[class];
}

static struct regions best_region(const struct head *head, size_t class, const float *features,
				  struct regions regions)
{
	size_t each = regions_size(1, head->feature_count);
	struct regions best = { 0 };
	float highest = -INFINITY;

	for (size_t at = 0; at + each <= regions.size; at += each) {
		struct regions region = { .records = regions.records + at, .size = each };
		float logit = region_logit(head, class, features, region);

		if (logit > highest) {
			highest = logit;
			best = region;
		}
	}
	return best;
}

/* "" if it is a kind of nothing. */
static const char *class_top_ancestor(const struct class_name *class)
{
	const char *top = class->ancestors ?: "", *separator;

	while ((separator = strstr(top, ANCESTOR_SEPARATOR)))
		top = separator + strlen(ANCESTOR_SEPARATOR);
	return top;
}

static bool class_is_kind_of(const struct class_name *class, const struct class_name *parent)
{
	size_t length = strlen(parent->synonyms);

	for (const char *rest = class->ancestors; *rest; rest += strspn(rest, ANCESTOR_SEPARATOR)) {
		const char *end = strstr(rest, ANCESTOR_SEPARATOR) ?: rest + strlen(rest);

		if (end == rest + length && !memcmp(rest, parent->synonyms, length))
			return true;
		rest = end;
	}
	return false;
}

/* Whether both are kinds of one thing, and neither is a kind of the other. */
static bool are_rivals(const struct class_name *a, const struct class_name *b)
{
	const char *top = class_top_ancestor(a);

	return *top && !strcmp(top, class_top_ancestor(b)) && !class_is_kind_of(a, b) &&
		!class_is_kind_of(b, a);
}

void words_score_labels(const struct head *head, float *scores, const float *features,
			struct regions regions)
{
	size_t width = head->feature_count, count;
	float length = cpu_length(features, width);
	struct label best[LABEL_SHORTLIST];

	for (size_t i = 0; i < head->class_count; i++) {
		float whole = cpu_dot(head->weights + i * width, features, width) / length;

		scores[i] = word_score(head, i, whole, (struct regions){ 0 });
	}
	count = head_rank(best, LABEL_SHORTLIST, scores, head->class_count);
	for (size_t i = 0; i < count; i++) {
		size_t class = best[i].index;
		float whole = cpu_dot(head->weights + class * width, features, width) / length;

		scores[class] = word_score(head, class, whole, regions);
	}
	count = words_count_sure(best, head_rank(best, count, scores, head->class_count));
	for (size_t i = 1; i < count; i++) {
		size_t class = best[i].index;
		struct regions region = best_region(head, class, features, regions);
		float bar = region_logit(head, class, features, region) - OWN_REGION_LEAD;

		for (const struct label *better = best; better < best + i; better++)
			if (are_rivals(&head->classes[class], &head->classes[better->index]) &&
			    region_logit(head, better->index, features, region) > bar)
				scores[class] = 0;
	}
}

size_t words_count_sure(const struct label *labels, size_t count)
{
	size_t sure = 0;

	while (sure < count && labels[sure].score >= (sure ? LABEL_CUTOFF : (float)WORD_CUTOFF))
		sure++;
	return sure;
}
