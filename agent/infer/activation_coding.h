/* SPDX-License-Identifier: MIT */
/*
 * The forms in which activations at a split are cached and sent. Each turns one photo's activations
 * into a record of a fixed number of halves. A coding is read-only, and any threads may share it.
 */
#pragma once

#include "base/struct_type.h"
#include "kernels/shapes.h"

enum coding_kind {
	CODING_FP16,
	CODING_INT8, /* with a scale for each channel of each photo */
	CODING_BOTTLENECK,
	CODING_COUNT
};

#define CODING_CHOICES "fp16|int8|bottleneck"

const char *coding_name(enum coding_kind kind);

#define BAND_LIMIT 4

/*
 * A bottleneck takes each 2x2 cell of positions apart into its sum and three differences, the
 * bands, and keeps a few rounded projections of each band's channels. Tokens have one band, and a
 * cell each.
 */
struct coding {
	enum coding_kind kind;
	struct shape shape;
	uint32_t ranks[BAND_LIMIT];
	/* For each band: its mean, @rank rows that encode, and as many that decode. */
	float *values;
};

int coding_band_count(struct shape shape);
size_t coding_cell_count(struct shape shape);

/* The sum of a bottleneck's ranks that makes its records an eighth of fp16's size. */
size_t coding_rank_budget(struct shape shape);

/* @bands is [band][cell][channel]. The transform keeps lengths, where the sides are even. */
void coding_take_apart(float *bands, const float *activations, struct shape shape);

size_t coding_value_count(const struct coding *coding);
size_t coding_record_size(const struct coding *coding);

int coding_encode(const struct coding *coding, half *record, const half *activations,
		  struct error *err);
int coding_decode(const struct coding *coding, float *activations, const half *record,
		  struct error *err);

/* Records as they travel, without loss. What is unpacked decodes to finite numbers. */
int coding_pack_records(struct bytes *out, const struct coding *coding, const half *records,
			size_t count, struct error *err);
int coding_unpack_records(struct slice *in, const struct coding *coding, half *records,
			  size_t count, struct error *err);
