/* SPDX-License-Identifier: MIT */
/*
 * Labels photos that are handed in as bytes, with the pipeline's own workers, and stores nothing.
 * Any threads may hand them in.
 */
#pragma once

#include "base/bytes.h"
#include "infer/loaded_model.h"

struct inference_queue;

/*
 * The inference queue's from inference_queue_submit() until it calls @done, which it does on a
 * thread of its own.
 */
struct inference_request {
	struct slice photo;
	half *features; /* room for them */
	void (*done)(struct inference_request *inference_request);
	const struct serving_suffixes *suffixes; /* or NULL */

	int status; /* ERROR_UNDECODABLE if the photo is at fault */
	struct error err;
	struct photo_facts facts;
	struct prediction prediction;
	struct suffix_output *suffix_output; /* for the caller to free */
};

/* @loaded must outlive the inference queue. */
int inference_queue_open(struct inference_queue **inference_queue, struct loaded_model *loaded,
			 const struct decode_settings *limits, int threads, struct error *err);

/* Finishes the tickets that it has. @inference_queue may be NULL. */
void inference_queue_close(struct inference_queue *inference_queue);

/* Waits while the inference queue is full. */
void inference_queue_submit(struct inference_queue *inference_queue,
			    struct inference_request *inference_request);

/* Submit a request that has no @done, and return its status once it has one. */
int inference_queue_label(struct inference_queue *inference_queue,
			  struct inference_request *inference_request);
