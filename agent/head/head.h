/* SPDX-License-Identifier: MIT */
/* A head turns a photo's features into labels. It is read-only, and any threads may share it. */
#pragma once

#include "base/photo.h"
#include "head/regions.h"

/* A linear layer, and a softmax or one sigmoid a class. */
struct head {
	size_t feature_count, class_count;
	float *weights; /* [class][feature] */
	float *bias; /* may be NULL */
	bool independent;
	/* It abstains if a photo's cosine with its best class's prototype is below @floor. */
	float *prototypes; /* [class][feature], each of length 1; NULL if it never does */
	float floor;
	float cutoff; /* a photo gets no label that scores less */

	/* Only for a head of words, which scores a photo's regions too. See head/words.h. */
	struct region_probe *probes; /* by class */
	float region_share;
	const struct class_name *classes; /* if it is a vocabulary; not the head's own */
};

/* Set @scores, one for each class. Only a head of words needs the @regions. */
void head_score(const struct head *head, float *scores, const float *features,
		struct regions regions);

/* The same for any other head, if @scores already holds the weights times the features. */
void head_finish_scores(const struct head *head, float *scores);

/* The cosine between @features and a class's prototype. */
float head_likeness(const struct head *head, const float *features, size_t class);

/* As head_rank(), but none if the head abstains, and of words only those that are sure. */
size_t head_choose(const struct head *head, struct label *labels, size_t wanted,
		   const float *scores, const float *features);

/* Fill @labels with the best @wanted of @count scores, best first. Returns how many there were. */
size_t head_rank(struct label *labels, size_t wanted, const float *scores, size_t count);

void head_release(struct head *head);
