/* SPDX-License-Identifier: MIT */
/* What the stages of the pipeline share. For agent/ingest/ alone. */
#pragma once

#include "catalog/copies.h"
#include "infer/extractor.h"
#include "ingest/pipeline.h"
#include "source/reader.h"

/* How far the scan may run ahead of the oldest photo that is not yet reported. */
#define WINDOW_JOBS 2048

enum outcome {
	OUTCOME_KNOWN, /* as the catalog has it, labelled or failed; nothing to store */
	OUTCOME_UNREADABLE, /* to report, while the catalog keeps what it has */
	OUTCOME_MATCHED, /* the path is to be stored, and its content needs no computing */
	OUTCOME_COMPUTED,
	OUTCOME_FAILED, /* to be stored with its error */
	OUTCOME_CANCELLED,
	OUTCOME_PENDING, /* still to be computed; never leaves a worker */
};

/* What a content lacks. */
enum {
	NEEDS_FEATURES = 1 << 0,
	NEEDS_COPY = 1 << 1,
	NEEDS_FINGERPRINT = 1 << 2,
};

/* One photo. It belongs to the stage that last took it from a queue. */
struct job {
	struct read_request read;
	struct photo photo; /* owns its path */
	bool was_labelled; /* the catalog has a content for this path */
	int wants; /* what it would need, were its content new */
	bool from_copy; /* @read holds its stored copy, and the photo is not read */
	struct bytes copy; /* otherwise any copy, of the design that the pipeline keeps */
	bool copy_is_new;
	enum outcome outcome;
	struct inference_request inference; /* owns its features */

	/*
	 * The first job with some bytes leads, until it is committed. Others with the same bytes
	 * wait on its list of duplicates. All three fields are under the pipeline's lock.
	 */
	bool leads;
	struct job *duplicates, *next_duplicate;
};

/* What the scan saw below one root. */
struct scanned_root {
	const char *path;
	uint64_t files, cataloged; /* @cataloged of them go into the catalog, unless forgotten */
};

struct pipeline {
	const struct label_options *options;
	struct labeller *labeller;
	const char *catalog_folder;
	struct reader *reader;
	struct stored_design kept; /* of the copies that the run stores; its id may be 0 */
	struct stored_design readable; /* of those that the model reads; likewise */

	/* Jobs go round in order. The queues hold pointers to them, or to their @read. */
	struct job *jobs;
	struct queue *free_jobs, *to_read, *to_compute, *finished;
	atomic_int working; /* workers that may yet add to @finished */
	atomic_bool stopping;
	pthread_mutex_t gathering; /* held while a worker takes jobs from @to_compute */
	bool pinned; /* the arena, for the GPU */

	pthread_mutex_t lock; /* guards these three */
	void *leaders; /* jobs by digest, for tsearch() */
	int status;
	struct error error; /* the first */

	_Atomic uint64_t expected;
	_Atomic int64_t codecs; /* see pipeline_codecs(); 0 until then */
	_Atomic uint64_t forgotten; /* photos that were passed over, and are worth a note */
	uint64_t revived; /* the collector's: forgotten photos that have come back */

	/* The scanner's, until it has been joined. */
	struct scanned_root *scanned;
	size_t scanned_count;
	uint64_t other_files, excluded;
};

/* Stop every stage. The first error is the one that the run returns. */
void pipeline_fail(struct pipeline *pipeline, int status, const struct error *err);

/* Do that if the caller has asked for a stop. */
void pipeline_check_stop(struct pipeline *pipeline);

/* The threads. */
void *scanner_run(void *pipeline);
void *estimator_run(void *pipeline);
void *worker_run(void *pipeline);
void collector_run(struct pipeline *pipeline, struct catalog *catalog, struct label_counts *counts);

/* The version of the decoders, which is found out when it is first needed. */
int64_t pipeline_codecs(struct pipeline *pipeline);

/* Which of @wants a stored content still needs under this run's options, or an error. */
int content_needs(struct pipeline *pipeline, struct catalog *catalog, const struct content *content,
		  int wants, struct error *err);

/* Take @job out of the leaders, if it is one, and return its duplicates. */
struct job *job_take_duplicates(struct pipeline *pipeline, struct job *job);

/* Within a write transaction: mark the paths that @photo has just moved away from. */
int sweep_former_paths(const struct label_options *options, struct catalog *catalog,
		       const struct photo *photo, struct error *err);

/* After a whole scan: mark what was deleted below @root, and count what cannot be reached. */
int sweep_root(const struct pipeline *pipeline, struct catalog *catalog,
	       const struct scanned_root *root, struct label_counts *counts, struct error *err);

/* After every root has been swept. */
int sweep_finish(const struct pipeline *pipeline, struct catalog *catalog, struct error *err);
