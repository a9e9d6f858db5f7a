/* SPDX-License-Identifier: MIT */
/*
 * Fitting a bottleneck to a task. Of each band it keeps the directions in which the activations
 * vary and the loss depends on them: the leading eigenvectors of the activations' covariance
 * times their gradients'. No linear encoder of that width does better, to second order in the loss.
 */
#pragma once

#include "base/thread_pool.h"
#include "infer/activation_coding.h"

/* Sums over some examples. Those of several hosts add up. */
struct observations {
	struct shape shape;
	size_t count; /* of examples */
	/* For each band: of its cells, of their outer products, and of their gradients'. */
	float *sums;
};

/* On failure too, free its sums. */
int observations_init(struct observations *observations, struct shape shape, struct error *err);
int observations_add(struct observations *observations, const float *activations,
		     const float *gradients, struct error *err);

/* The sums, rounded and compressed, in at most that many bytes. Unpacking trusts nothing. */
size_t observations_packed_size(struct shape shape);
int observations_pack(struct bytes *out, const struct observations *observations,
		      struct error *err);
int observations_add_packed(struct observations *observations, struct slice in, size_t count,
			    struct error *err);

/*
 * Give @coding, which has its shape, its ranks and values. It overwrites the sums, which must not
 * be empty.
 */
int bottleneck_fit(struct coding *coding, struct observations *observations,
		   const struct thread_pool *pool, struct error *err);
