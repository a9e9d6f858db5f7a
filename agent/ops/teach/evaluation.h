/* SPDX-License-Identifier: MIT */
/*
 * The photos that "eval" has scored, on any number of stores, with their labels matched to the
 * heads' classes by name. Any threads may add photos at once. The rest is for one.
 */
#pragma once

#include <pthread.h>

#include "ops/teach/eval.h"

/* One answer's head, and where it has each of the evaluation's names. */
struct evaluated_head {
	const char *host; /* or NULL */
	const struct scoring_head *head;
	size_t *columns; /* places in @head->scored, name by name */
	size_t *starts; /* by name, and one more: where its columns start */
};

struct evaluated_photo {
	struct scored_photo scored;
	size_t head; /* an index into the evaluation's */
	size_t *names; /* its labels, as indexes into the evaluation's */
};

struct evaluation {
	pthread_mutex_t lock; /* guards all of it while photos are added */
	struct memory_pool pool;
	struct evaluated_head *heads;
	size_t head_count;
	struct evaluated_photo *photos; /* once it is finished, in order of path and host */
	size_t count;
	uint64_t score_count;
	struct word_list names; /* every label that some photo ought to get, in order */
};

#define EVALUATION_INIT                           \
	{                                         \
		.lock = PTHREAD_MUTEX_INITIALIZER \
	}

/* Copies @photo, which is not trusted. @host may be NULL, and must outlive the evaluation. */
int evaluation_add(struct evaluation *evaluation, const char *host,
		   const struct scored_photo *photo, struct error *err);

/* After the last photo, and before anything below. */
int evaluation_finish(struct evaluation *evaluation, struct error *err);
void evaluation_release(struct evaluation *evaluation);

/* What a photo's head makes of one name, which may be that of several classes. */
struct name_outcome {
	bool known; /* the head has such a class; if not, the next two are zero */
	float score; /* the best of theirs */
	bool predicted; /* it is given to the photo, or is the best class of a softmax */
	bool expected; /* it is one of the photo's labels */
};

struct name_outcome evaluation_outcome(const struct evaluation *evaluation,
				       const struct evaluated_photo *photo, size_t name);

static inline const struct scoring_head *evaluation_head_of(const struct evaluation *evaluation,
							    const struct evaluated_photo *photo)
{
	return evaluation->heads[photo->head].head;
}
