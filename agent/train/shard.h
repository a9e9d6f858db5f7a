/* SPDX-License-Identifier: MIT */
/*
 * One catalog's share of a training: it holds its own examples, and answers a solver's questions about
 * them. The solver may be on another host, and nothing that it says is trusted. For one thread.
 */
#pragma once

#include "base/thread_pool.h"
#include "base/message.h"
#include "ingest/context.h"
#include "train/head_version.h"

/* Questions come in this order. */
enum shard_stage {
	SHARD_LISTED,
	SHARD_FETCHED, /* left out if the examples are to be sent */
	SHARD_CLASSED,
	SHARD_DIVIDED,
	SHARD_TRIED,
	SHARD_SPENT, /* those of train/finetune/finetune_worker.h come here */
	SHARD_FINISHED, /* its receipt is complete */
};

struct shard {
	/* The owner's. If the context cannot label, photos without features are left out. */
	struct catalog_context *ctx;
	const struct backbone *backbone;
	const struct thread_pool *pool;
	size_t memory, file_size_limit;

	/* Sends a message ahead of an answer, as link_send() does. NULL if the solver asks for none. */
	int (*send)(struct shard *shard, json_t *fields, struct slice data, struct error *err);

	enum shard_stage stage;
	bool fetched;
	struct examples examples;
	json_t *expected; /* see train/data/coverage.h */
	struct receipt receipt;
	struct sgd_worker *sgd_worker;
	float *logits; /* of the held-out examples, from the trial */
	struct finetune_worker *finetune_worker;
	uint64_t computed, bytes_read; /* of the photos that it has needed */
};

/* Once the owner's fields are set. On failure too, release. */
int shard_open(struct shard *shard, const char *head, struct error *err);
void shard_release(struct shard *shard);

/* @answer's fields are an object already. After a failure, the shard can only be released. */
int shard_answer(struct shard *shard, const struct message *question, struct message *answer,
		 struct error *err);

/* For the planner: how many examples have no features yet, and the mean size of a photo. */
int shard_survey(struct shard *shard, size_t *lacking, double *photo_bytes, struct error *err);

/* For agent/train/. */
typedef int shard_function(struct shard *shard, const struct message *question,
			   struct message *answer, struct error *err);
shard_function shard_send_examples, shard_send_photos;
shard_function shard_sum, shard_step, shard_try, shard_lose, shard_point, shard_judge;

/* Bring the examples that lack features into the catalog. @report may be NULL. */
int shard_extract(struct shard *shard, row_report *report, void *context, struct error *err);
