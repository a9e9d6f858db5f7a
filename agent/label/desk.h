/* SPDX-License-Identifier: MIT */
/*
 * Labels photos that are handed in as bytes, with the pipeline's own workers, and stores nothing.
 * Any threads may hand them in.
 */
#pragma once

#include "base/bytes.h"
#include "label/labeller.h"

struct desk;

/* The desk's from desk_submit() until it calls @done, which it does on a thread of its own. */
struct ticket {
	struct slice photo;
	half *features; /* room for them */
	void (*done)(struct ticket *ticket);
	const struct tails *tails; /* or NULL */

	int status; /* ERROR_UNDECODABLE if the photo is at fault */
	struct error err;
	struct photo_facts facts;
	struct prediction prediction;
	struct tailored *tailored; /* for the caller to free */
};

/* @labeller must outlive the desk. */
int desk_open(struct desk **desk, struct labeller *labeller, const struct decode_settings *limits,
	      int threads, struct error *err);

/* Finishes the tickets that it has. @desk may be NULL. */
void desk_close(struct desk *desk);

/* Waits while the desk is full. */
void desk_submit(struct desk *desk, struct ticket *ticket);

/* Submit a ticket that has no @done, and return its status once it has one. */
int desk_label(struct desk *desk, struct ticket *ticket);
