/* SPDX-License-Identifier: MIT */
/* Fine-tuning's and the planner's messages, which are JSON, inside one shard operation. */
#pragma once

#include "base/message.h"
#include "train/data/session.h"

typedef int session_taker(void *context, size_t shard, struct message *message, struct error *err);
typedef int shard_function(struct shard *shard, const struct message *question,
			   struct message *answer, struct error *err);

struct question {
	json_t *fields; /* taken over; NULL for want of memory */
	struct slice data;
	size_t most;
	session_taker *take;
	void *context;
	bool in_any_order;
};

extern const struct shard_op message_op;

int session_ask(struct training_session *session, struct question *question, struct error *err);
int session_ask_one(struct training_session *session, size_t shard, struct question *question,
		    struct error *err);
