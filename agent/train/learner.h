/* SPDX-License-Identifier: MIT */
/* A store's side of the "gradients" method; see stepper.h. One thread at a time may call it. */
#pragma once

#include "base/crew.h"
#include "base/parcel.h"
#include "train/examples.h"

struct learner;

/*
 * @examples and @crew must outlive it. There may be no examples, but the classes, their kind and
 * the number of features are the stepper's. The trial is trained without the first fold.
 */
int learner_create(struct learner **learner, const struct examples *examples,
		   const struct crew *crew, struct error *err);
/* Takes NULL. */
void learner_destroy(struct learner *learner);

/*
 * Append the answer to the stepper's next message, which may be ERROR_MALFORMED. After any failure
 * it can only be destroyed.
 */
int learner_answer(struct learner *learner, struct slice in, struct bytes *out, struct error *err);
