/* SPDX-License-Identifier: MIT */
/* A head turns a photo's features into labels. It is read-only, and any threads may share it. */
#pragma once

#include "base/photo.h"

/* A linear layer and a softmax. */
struct head {
	size_t feature_count, class_count;
	float *weights; /* [class][feature] */
	float *bias; /* may be NULL */
};

/* Set @scores, one for each class, which add up to 1. */
void head_score(const struct head *head, float *scores, const float *features);

/* Fill @labels with the best @wanted of @count scores, best first. Returns how many there were. */
size_t head_rank(struct label *labels, size_t wanted, const float *scores, size_t count);

void head_release(struct head *head);
