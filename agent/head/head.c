// SPDX-License-Identifier: MIT
#include "head/head.h"

#include <math.h>
#include <stdlib.h>

#include "head/words.h"
#include "kernels/cpu/vector.h"

void head_score(const struct head *head, float *scores, const float *features,
		struct regions regions)
{
	float length = head->probes ? cpu_length(features, head->feature_count) : 1;

	if (head->classes) {
		words_score_labels(head, scores, features, regions);
		return;
	}
	for (size_t i = 0; i < head->class_count; i++)
		scores[i] = cpu_dot(head->weights + i * head->feature_count, features,
				    head->feature_count);
	for (size_t i = 0; head->probes && i < head->class_count; i++)
		scores[i] = word_score(head, i, scores[i] / length, regions);
	if (!head->probes)
		head_finish_scores(head, scores);
}

void head_finish_scores(const struct head *head, float *scores)
{
	for (size_t i = 0; head->bias && i < head->class_count; i++)
		scores[i] += head->bias[i];
	for (size_t i = 0; head->independent && i < head->class_count; i++)
		scores[i] = 1 / (1 + expf(-scores[i]));
	if (!head->independent)
		cpu_softmax(scores, head->class_count);
}

float head_likeness(const struct head *head, const float *features, size_t class)
{
	size_t count = head->feature_count;

	return cpu_dot(head->prototypes + class * count, features, count) /
		cpu_length(features, count);
}

size_t head_choose(const struct head *head, struct label *labels, size_t wanted,
		   const float *scores, const float *features)
{
	size_t count = head_rank(labels, wanted, scores, head->class_count);

	if (count && head->prototypes &&
	    head_likeness(head, features, labels[0].index) < head->floor)
		return 0;
	while (count && labels[count - 1].score < head->cutoff)
		count--;
	return head->classes ? words_count_sure(labels, count) : count;
}

size_t head_rank(struct label *labels, size_t wanted, const float *scores, size_t count)
{
	size_t held = 0;

	for (size_t i = 0; wanted && i < count; i++) {
		size_t at;

		if (held == wanted && scores[i] <= labels[held - 1].score)
			continue;
		held = MIN(held + 1, wanted);
		for (at = held - 1; at && labels[at - 1].score < scores[i]; at--)
			labels[at] = labels[at - 1];
		labels[at] = (struct label){ .index = (uint32_t)i, .score = scores[i] };
	}
	return held;
}

void head_release(struct head *head)
{
	free(head->weights);
	free(head->bias);
	free(head->prototypes);
	free(head->probes);
	*head = (struct head){ 0 };
}
