// SPDX-License-Identifier: MIT
#include "head/head.h"

#include <stdlib.h>

#include "kernels/cpu/vector.h"

void head_score(const struct head *head, float *scores, const float *features)
{
	for (size_t i = 0; i < head->class_count; i++)
		scores[i] = cpu_dot(head->weights + i * head->feature_count, features,
				    head->feature_count) +
			    (head->bias ? head->bias[i] : 0);
	cpu_softmax(scores, head->class_count);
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
		labels[at] = (struct label){ (uint32_t)i, scores[i] };
	}
	return held;
}

void head_release(struct head *head)
{
	free(head->weights);
	free(head->bias);
	*head = (struct head){ 0 };
}
