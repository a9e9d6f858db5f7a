/* SPDX-License-Identifier: MIT */
/* Samples that are drawn from a catalog's photos and from folders, and int8 calibrated on them. */
#pragma once

#include "infer/int8_calibration.h"
#include "ingest/context.h"

struct sample_source {
	struct sampler sampler;
	struct catalog_context ctx;
	struct word_list roots; /* absolute paths of folders that count too; at first, none */
	struct filter filter; /* for those */
};

struct sample_source sample_source_make(const struct catalog_context *ctx, struct thread_pool pool);

/* If it is to run in int8 and lacks a calibration, make one from at least @fewest photos. */
int labeller_calibrate(struct labeller *labeller, const struct sample_source *source, size_t fewest,
		       struct error *err);
