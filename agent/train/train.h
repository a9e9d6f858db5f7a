/* SPDX-License-Identifier: MIT */
/* Training a new version of a head from stored features, and publishing it if it passes the gate. */
#pragma once

#include "catalog/versions.h"
#include "train/gate.h"

#define DEFAULT_TRAINING_MEMORY (1024 * MIB)

struct train_options {
	const char *head;
	const char *method; /* "statistics" stops at ridge regression */
	const char *reason; /* for the history, or NULL */
	uint64_t seed;
	size_t memory; /* for features; any more are streamed from disk */
	bool publish, force; /* the latter even if the gate objects */
	bool patient; /* fail with -EAGAIN while over a tenth of the examples lack features */
	struct crew crew;
};

struct train_report {
	struct stored_head head;
	struct training training;
	struct tally tally; /* of the held-out examples */
	struct verdict verdict;
	bool published;
	size_t lacking, several, contrast; /* as in struct examples */
};

/* Nothing is stored unless all is. It leaves relabelling to the caller. On failure too, release. */
int train(struct train_report *report, struct catalog *catalog, const struct backbone *backbone,
	  const struct train_options *options, struct error *err);
void train_report_release(struct train_report *report);
