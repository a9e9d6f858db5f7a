/* SPDX-License-Identifier: MIT */
/*
 * One catalog's share of a training: it holds its own examples, and answers a solver's questions about
 * them. The solver may be on another host, and nothing that it says is trusted. For one thread.
 */
#pragma once

#include "base/crew.h"
#include "base/parcel.h"
#include "label/site.h"
#include "train/edition.h"

/* Questions come in this order. */
enum share_stage {
	SHARE_LISTED,
	SHARE_FETCHED, /* left out if the examples are to be sent */
	SHARE_CLASSED,
	SHARE_DIVIDED,
	SHARE_TRIED,
	SHARE_SPENT, /* those of train/deep/pupil.h come here */
	SHARE_FINISHED, /* its receipt is complete */
};

struct share {
	/* The owner's. If the site cannot label, photos without features are left out. */
	struct site *site;
	const struct backbone *backbone;
	const struct crew *crew;
	size_t memory, file_size_limit;

	/* Sends a parcel ahead of an answer, as link_send() does. NULL if the solver asks for none. */
	int (*send)(struct share *share, json_t *fields, struct slice data, struct error *err);

	enum share_stage stage;
	bool fetched;
	struct examples examples;
	json_t *expected; /* see train/coverage.h */
	struct receipt receipt;
	struct learner *learner;
	float *logits; /* of the held-out examples, from the trial */
	struct pupil *pupil;
	uint64_t computed, bytes_read; /* of the photos that it has needed */
};

/* Once the owner's fields are set. On failure too, release. */
int share_open(struct share *share, const char *head, struct error *err);
void share_release(struct share *share);

/* @answer's fields are an object already. After a failure, the share can only be released. */
int share_answer(struct share *share, const struct parcel *question, struct parcel *answer,
		 struct error *err);

/* For the planner: how many examples have no features yet, and the mean size of a photo. */
int share_survey(struct share *share, size_t *lacking, double *photo_bytes, struct error *err);

/* For agent/train/. */
typedef int share_function(struct share *share, const struct parcel *question,
			   struct parcel *answer, struct error *err);
share_function share_send_examples, share_send_photos;
share_function share_sum, share_step, share_try, share_lose, share_point, share_judge;

/* Bring the examples that lack features into the catalog. @report may be NULL. */
int share_extract(struct share *share, row_report *report, void *context, struct error *err);
