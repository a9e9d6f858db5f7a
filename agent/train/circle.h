/* SPDX-License-Identifier: MIT */
/* The shares of a training, as its solver sees them: one in this process, or one on each store. */
#pragma once

#include "train/share.h"

typedef int circle_listener(void *context, struct parcel *parcel, struct error *err);

/* Threads may call its functions at once, for different shares. */
struct circle {
	size_t count;
	int (*tell)(struct circle *circle, size_t share, const json_t *fields, struct slice data,
		    struct error *err);

	/* As call_hear(). */
	int (*hear)(struct circle *circle, size_t share, size_t most, circle_listener *listen,
		    void *context, struct parcel *answer, struct error *err);

	/* A share has failed, or if @share is @count the solver has. Every other call must now end. */
	void (*blame)(struct circle *circle, size_t share, int status, const struct error *err);

	struct share *own; /* if the only share is in this process */
};

/* These run one at a time. ERROR_MALFORMED lays the blame on @share. */
typedef int circle_taker(void *context, size_t share, struct parcel *parcel, struct error *err);

struct question {
	json_t *fields; /* taken over; NULL for want of memory */
	struct slice data;
	size_t most; /* bytes in a parcel of the answer, beside a modest number for its fields */
	circle_taker *take; /* the answers, or NULL */
	circle_taker *take_early; /* the parcels ahead of them, or NULL if none are expected */
	void *context;
	bool in_any_order; /* hear the shares at once, and not in turn */
};

/* Put the same question to every share. */
int circle_ask(struct circle *circle, struct question *question, struct error *err);

/* Put it to one. */
int circle_ask_one(struct circle *circle, size_t share, struct question *question,
		   struct error *err);

/* A circle of one share, in this process. */
struct lone_circle {
	struct share share;
	struct circle circle;

	/* Borrowed, from a question's telling until it is heard. */
	struct parcel question;
	circle_listener *listen;
	void *context;
};

/* Once the owner's fields of the share are set, but for its send(). */
struct circle *circle_of_one(struct lone_circle *lone);
