// SPDX-License-Identifier: MIT
#include "infer/loaded_model.h"

#include <stdlib.h>

int loaded_model_classify(const struct loaded_model *loaded, struct label *labels, size_t wanted,
			  const float *features, struct error *err)
{
	const struct head *head = &loaded->head;
	float *scores;

	if (!head->class_count)
		return 0;
	scores = malloc(head->class_count * sizeof(*scores));
	if (!scores)
		return error_memory(err);
	head_score(head, scores, features);
	wanted = head_rank(labels, wanted, scores, head->class_count);
	free(scores);
	return (int)wanted;
}
