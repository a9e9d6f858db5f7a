/* SPDX-License-Identifier: MIT */
/* The mean and covariance of a library's descriptors, against which every tag is learned. */
#pragma once

#include "train/data/call_shards.h"
#include "train/tags/tag_shard.h"

/* Its functions take @count rows, each of @width values and then a bias. */
struct library {
	size_t width;
	float *mean, *covariance;
	double *factor; /* of the covariance, shrunk towards a multiple of the identity */
	const struct thread_pool *pool;
};

/* Open the shards for tags, and add up their samples. On failure too, release @library. */
int library_measure(struct library *library, struct training_session *session, size_t width,
		    const struct open_tags_request *request, const struct thread_pool *pool,
		    struct error *err);
void library_release(struct library *library);

/* Turn each row, a difference of means, into the direction that best tells it from the library. */
int library_discriminate(const struct library *library, float *rows, size_t count,
			 struct error *err);

/*
 * Scale each, and set its bias, so that the library's products have a mean of 0 and a deviation of
 * 1.
 */
int library_standardise(const struct library *library, float *rows, size_t count,
			struct error *err);
