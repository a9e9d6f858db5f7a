/* SPDX-License-Identifier: MIT */
/* Photos' bytes in, features and labels out: on the model's GPU if it has one, or else the CPU. */
#pragma once

#include "infer/serving_suffixes.h"

/* One photo. The caller sets what it needs of the first group, and zeroes the rest. */
struct inference_request {
	struct slice photo;
	half *features; /* room for them */
	half *regions; /* these two are set by request_make_room() */
	size_t regions_size;
	void (*done)(struct inference_request *request); /* see infer/inference_queue.h */
	struct serving_suffixes *suffixes; /* to be run too, or NULL */
	bool is_copy; /* @photo is a compact copy, which leaves @facts as they are */
	bool pinned; /* @photo lies in memory from which a GPU may decode it */

	int status; /* not zero if the photo failed to decode; @err says why */
	struct error err;
	bool computed; /* it has features and labels; if set at first, only the suffixes are run */
	bool gpu_computed, gpu_decoded;
	struct photo_facts facts;
	struct prediction prediction;
	struct suffix_output *suffix_output; /* for the caller to free */
};

/* Give @request room for the features and regions of @loaded. The caller frees its @features. */
int request_make_room(struct inference_request *request, const struct loaded_model *loaded,
		      struct error *err);

static inline struct regions request_regions(const struct inference_request *request)
{
	return (struct regions){ .records = request->regions, .size = request->regions_size };
}

/* For one thread. */
struct extractor {
	struct loaded_model *loaded;
	struct encoder_runner image;
	int threads; /* that share the model, and so may decode at once */

	/* May be NULL. It is called before a photo's bytes are parsed, and afterwards with NULL. */
	void (*decoding)(const struct inference_request *request);

	/*
	 * May be NULL. It is called if a photo's bytes are not needed while its features are made.
	 */
	void (*release_photo)(struct extractor *extractor, struct inference_request *request);
};

/* @loaded and @limits must outlive it. */
struct extractor extractor_make(struct loaded_model *loaded, const struct decode_settings *limits,
				int threads);
void extractor_release(struct extractor *extractor);

/*
 * Compute at most GPU_BATCH_LIMIT requests. A photo that does not decode is no error of this
 * call's. After an error, some requests have neither been computed nor failed.
 */
int extractor_run(struct extractor *extractor, struct inference_request *const *requests,
		  size_t count, struct error *err);

/* Add to @copy the compact copy of a request's photo. Its status and facts are set as by a run. */
void extractor_make_copy(struct extractor *extractor, struct bytes *copy,
			 struct inference_request *request, const struct copy_design *design);
