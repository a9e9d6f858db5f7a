/* SPDX-License-Identifier: MIT */
/* The shards of a training, as its solver sees them: one in this process, or one on each store. */
#pragma once

#include "train/shard.h"

typedef int session_listener(void *context, struct message *message, struct error *err);

/* Threads may call its functions at once, for different shares. */
struct training_session {
	size_t count;
	int (*tell)(struct training_session *session, size_t shard, const json_t *fields,
		    struct slice data, struct error *err);

	/* As call_hear(). */
	int (*hear)(struct training_session *session, size_t shard, size_t most,
		    session_listener *listen, void *context, struct message *answer,
		    struct error *err);

	/* A shard has failed, or if @shard is @count the solver has. Every other call must now end. */
	void (*blame)(struct training_session *session, size_t shard, int status,
		      const struct error *err);

	struct shard *own; /* if the only share is in this process */
};

/* These run one at a time. ERROR_MALFORMED lays the blame on @shard. */
typedef int session_taker(void *context, size_t shard, struct message *message, struct error *err);

struct question {
	json_t *fields; /* taken over; NULL for want of memory */
	struct slice data;
	size_t most; /* bytes in a message of the answer, beside a modest number for its fields */
	session_taker *take; /* the answers, or NULL */
	session_taker *take_early; /* the messages ahead of them, or NULL if none are expected */
	void *context;
	bool in_any_order; /* hear the shards at once, and not in turn */
};

/* Put the same question to every shard. */
int session_ask(struct training_session *session, struct question *question, struct error *err);

/* Put it to one. */
int session_ask_one(struct training_session *session, size_t shard, struct question *question,
		    struct error *err);

/* A training session of one shard, in this process. */
struct local_session {
	struct shard shard;
	struct training_session session;

	/* Borrowed, from a question's telling until it is heard. */
	struct message question;
	session_listener *listen;
	void *context;
};

/* Once the owner's fields of the shard are set, but for its send(). */
struct training_session *session_of_one(struct local_session *lone);
