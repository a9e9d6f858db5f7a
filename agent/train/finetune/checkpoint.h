/* SPDX-License-Identifier: MIT */
/*
 * A fine-tuning's state between two steps, in one file beside the tuner's catalog. It says nothing
 * of the placement, so any may resume it. Documentation/catalog.md has its format.
 */
#pragma once

#include "base/digest.h"
#include "train/finetune/finetune_run.h"

#define CHECKPOINT_JOB_SIZE 32

struct checkpoint_header {
	char magic[8];
	uint32_t format, array_count;
	struct digest recipe; /* of all that decides the weights, but for the examples */
	struct digest examples;
	char job[CHECKPOINT_JOB_SIZE]; /* or zeros */
	uint64_t step, steps;
	uint64_t held_out, split_bytes, size;
};

/* One that has been read. Starts zeroed; the rest points into @file. */
struct checkpoint {
	struct slice file;
	struct checkpoint_header header;
	const uint64_t *held_out; /* the examples' hashes, in order */
	const float *arrays;
	struct slice split;
};

/* Fill in the rest from its @file, which is aligned and not trusted. Or ERROR_MALFORMED. */
int checkpoint_parse(struct checkpoint *checkpoint, struct error *err);

/* Fill in the fields that say which training a checkpoint belongs to. */
int checkpoint_identify(struct checkpoint_header *identity, const struct finetune_run *run,
			struct error *err);

/*
 * Returns 1 if there is one with that recipe, and the same examples or the same job. Either way,
 * release it. One that is damaged counts as none, with a warning.
 */
int checkpoint_find(struct checkpoint *checkpoint, const struct checkpoint_header *identity,
		    const struct finetune_run *run, struct error *err);
void checkpoint_release(struct checkpoint *checkpoint);

/* It replaces the last one, or leaves that whole. */
int checkpoint_write(const struct checkpoint_header *identity, struct finetune_run *run,
		     struct error *err);
