/* SPDX-License-Identifier: MIT */
/*
 * Labelling, from paths to the catalog:
 *
 *   scanner -> reader -> workers (hash, decode, network) -> collector (commit, report)
 *     \ \__ copies __/                                        /
 *      \_______________ photos that the catalog has _________/
 *
 * The stages overlap, the queues between them are bounded, and the collector runs on the
 * calling thread. A row is reported only once it is durable, and rows come in the scan's order.
 */
#pragma once

#include <stdatomic.h>

#include "catalog/label_view.h"
#include "infer/extractor.h"
#include "ingest/labeller.h"
#include "source/source.h"

#define LARGEST_ARENA (256 * MIB)

struct label_counts {
	uint64_t photos; /* the sum of the next three */
	uint64_t computed, reused, skipped;
	uint64_t gpu_computed, gpu_decoded; /* among the computed */
	uint64_t bytes_read;
	uint64_t copies_read, copies_written, bytes_written;
	uint64_t other_files, excluded;
	uint64_t deleted, unreachable; /* photos in the catalog that the scan did not find */
	uint64_t replaced; /* paths that may hold other bytes than before */
	uint64_t expected; /* an estimate of the final @photos, or 0 while there is none */
};

/* Computes photos somewhere else, in place of the labeller. Any of a run's workers call it. */
struct remote_encoder {
	/* Give @request the facts, features and regions of @photo. -EREMOTEIO ends the run. */
	int (*compute)(struct remote_encoder *remote_encoder, struct inference_request *request,
		       struct slice photo, struct error *err);
	int threads; /* that it can keep busy */
};

struct run_observer {
	/* The calling thread calls this often. An error ends the run. */
	int (*progress)(struct run_observer *observer, const struct label_counts *counts,
			struct error *err);

	/* May be NULL. A worker calls it for each photo that was read, and it may wait. */
	void (*throttle)(struct run_observer *observer, size_t bytes);
};

/* Copies that the model reads are stored in any case, as they come to be made. */
enum copying {
	COPYING_AS_NEEDED,
	COPYING_ALL, /* each photo gets one of the newest design, if there is one */
	COPYING_ONLY, /* the same, and no labels */
};

/* Which forgotten photos a run brings back, since the user has named them. */
struct revival {
	/* NULL for all of them. Any thread may call it, and it may not use the catalog. */
	bool (*only)(const struct revival *revival, const char *path);
};

static inline bool revival_covers(const struct revival *revival, const char *path)
{
	return revival && (!revival->only || revival->only(revival, path));
}

struct label_options {
	struct source *source;
	char *const *roots; /* absolute paths */
	size_t root_count;
	bool whole_catalog; /* in place of roots: each photo that the catalog has, and no new one */
	bool roots_changed; /* they come from events, so one that is gone was deleted */
	bool reread; /* trust no stamp: read every photo to see whether it has changed */
	const struct revival *revives; /* or NULL: forgotten photos stay out */
	bool complete; /* the roots are all of an agent's libraries */
	struct filter filter;
	int threads;
	struct remote_encoder *remote_encoder; /* or NULL */
	struct run_observer *observer;
	const char *head; /* the only one whose labels are reported, or NULL */
	size_t top;
	enum copying copying;
	bool retry; /* decode again what has failed before */
	size_t file_size_limit;
	struct decode_settings limits;
	const atomic_bool *stop; /* once set, the run keeps what is done and returns -ECANCELED */

	/* It is called on the calling thread. */
	int (*report)(void *context, const struct row *row, struct error *err);
	void *context;
	bool estimate; /* count the photos on the side, for @expected */
};

/* @labeller must be registered in @catalog. @counts is filled on failure too. */
int label_run(struct catalog *catalog, struct labeller *labeller,
	      const struct label_options *options, struct label_counts *counts, struct error *err);

/* The bytes of locked memory that a run on the CPU would like to have. */
size_t label_arena_size(int threads);
