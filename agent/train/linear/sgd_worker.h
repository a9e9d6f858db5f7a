/* SPDX-License-Identifier: MIT */
/*
 * A store's side of the "gradients" method; see sgd_coordinator.h. One thread at a time may call
 * it.
 */
#pragma once

#include "base/thread_pool.h"
#include "base/message.h"
#include "train/data/examples.h"

struct sgd_worker;

/*
 * @examples and @pool must outlive it. There may be no examples, but the classes, their kind and
 * the number of features are the SGD coordinator's. The trial is trained without the first fold.
 */
int sgd_worker_create(struct sgd_worker **sgd_worker, const struct examples *examples,
		      const struct thread_pool *pool, struct error *err);
/* Takes NULL. */
void sgd_worker_destroy(struct sgd_worker *sgd_worker);

/*
 * Append the answer to the SGD coordinator's next message, which may be ERROR_MALFORMED. After any
 * failure it can only be destroyed.
 */
int sgd_worker_answer(struct sgd_worker *sgd_worker, struct slice in, struct bytes *out,
		      struct error *err);
