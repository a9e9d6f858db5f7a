/* SPDX-License-Identifier: MIT */
/* Threads that label the photos that any other threads hand in as bytes. Nothing is stored. */
#pragma once

#include "infer/extractor.h"

struct inference_queue;

/* @loaded must outlive the queue. */
int inference_queue_open(struct inference_queue **queue, struct loaded_model *loaded,
			 const struct decode_settings *limits, int threads, struct error *err);

/* Finishes the requests that it has. @queue may be NULL. */
void inference_queue_close(struct inference_queue *queue);

/*
 * Waits while the queue is full. @request is the queue's until one of its threads calls the
 * request's @done. Its status is then 0, ERROR_UNDECODABLE for the photo's fault, or another error.
 */
void inference_queue_submit(struct inference_queue *queue, struct inference_request *request);

/* Submit a request that has no @done, and return its status once it has one. */
int inference_queue_label(struct inference_queue *queue, struct inference_request *request);
